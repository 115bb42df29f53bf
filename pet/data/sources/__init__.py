"""Where a task's records come from: files, folders, the hub, or the demo's templates."""
