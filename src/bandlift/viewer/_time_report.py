# MOVED bandlift.viewer._figures
from bandlift.viewer._figures import time_course_figure as time_course_figure
