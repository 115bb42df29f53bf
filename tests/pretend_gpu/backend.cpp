// What torch's C++ core asks of a device before it lets a tensor, or the backward pass, be on it.
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace at {

// There is one device with one stream, on which all work has ended by the time that a call returns.
struct OnlyDevice final : c10::impl::NoOpDeviceGuardImpl<kCUDA> {
  const Stream stream{Stream::DEFAULT, Device(kCUDA, 0)};

  Device getDevice() const override { return stream.device(); }
  Device exchangeDevice(Device) const override { return stream.device(); }
  Stream getDefaultStream(Device) const override { return stream; }
  Stream getStream(Device) const noexcept override { return stream; }
  Stream exchangeStream(Stream) const noexcept override { return stream; }
  void block(void*, const Stream&) const override {}
  void record(void**, const Stream&, const DeviceIndex, const c10::EventFlag) const override {}
};
C10_REGISTER_GUARD_IMPL(CUDA, OnlyDevice);

// torch looks this class up by its name.
struct CUDAHooks final : CUDAHooksInterface {
  explicit CUDAHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return false; }
};
REGISTER_CUDA_HOOKS(CUDAHooks);

}  // namespace at
