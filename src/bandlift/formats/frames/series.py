# MOVED bandlift.formats.frames._saved
from bandlift.formats.frames._saved import FORMAT_VERSION as FORMAT_VERSION
from bandlift.formats.frames._saved import Series as Series
from bandlift.formats.frames._saved import check_series_output as check_series_output
from bandlift.formats.frames._saved import is_series_name as is_series_name
from bandlift.formats.frames._saved import open_series as open_series
from bandlift.formats.frames._saved import write_series as write_series
