from .errors import LabappError as LabappError
from .progress import Progress as Progress
