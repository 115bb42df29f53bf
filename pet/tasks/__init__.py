"""Kinds of task, one file each.

A kind imports torch inside the functions that use it, so that mistakes in the config and the data are
reported without waiting for it.
"""

from pet.config.typed import Options
from pet.data.rows import Row
from pet.models.heads import ModuleHead
from pet.tasks.kinds import load_task
from pet.tasks.mixture import Tasks
from pet.tasks.retention import Retained, read_retained
from pet.tasks.task import Inference, Task
from pet.tasks.task_data import TaskData, read_task_data
from pet.tasks.writing import WritingTask

__all__ = [
    "Inference",
    "ModuleHead",
    "Options",
    "Retained",
    "Row",
    "Task",
    "TaskData",
    "Tasks",
    "WritingTask",
    "load_task",
    "read_retained",
    "read_task_data",
]
