# MOVED bandlift.formats._pictures
from bandlift.formats._pictures import ERROR_COLOURS as ERROR_COLOURS
from bandlift.formats._pictures import UNCERTAINTY_COLOURS as UNCERTAINTY_COLOURS
from bandlift.formats._pictures import as_text as as_text
from bandlift.formats._pictures import fitted_figure as fitted_figure
from bandlift.formats._pictures import report_axis as report_axis
