# MOVED bandlift.batch._results
from bandlift.batch._results import Summary as Summary
