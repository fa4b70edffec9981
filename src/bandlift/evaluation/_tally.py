# MOVED bandlift.evaluation._metrics
from bandlift.evaluation._metrics import _BLOCK_VALUES as _BLOCK_VALUES
from bandlift.evaluation._metrics import Tally as Tally
from bandlift.evaluation._metrics import _mean as _mean
from bandlift.evaluation._metrics import _sum_errors as _sum_errors
from bandlift.evaluation._metrics import check_peak as check_peak
from bandlift.evaluation._metrics import tally as tally
