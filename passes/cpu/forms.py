"""What the passes that obey a CPU schedule need."""

from ...dialects import cpu
from ..kernels.scheduled import schedule_need

SCHEDULED = schedule_need("a CPU schedule on every map", (cpu.Tiles, cpu.Tasks))
TILED = schedule_need("maps over tiles, whose schedule is #cpu.tasks", (cpu.Tasks,), "tile")
