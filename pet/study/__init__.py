"""Statistics and reports over run folders. This package imports no torch.

Run folders become records, records become a comparison, and `renderers` writes that out.
"""
