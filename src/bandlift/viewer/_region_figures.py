# MOVED bandlift.viewer._figures
from bandlift.viewer._figures import check_plottable as check_plottable
from bandlift.viewer._figures import index_figure as index_figure
from bandlift.viewer._figures import index_map_figure as index_map_figure
from bandlift.viewer._figures import spectrum_figure as spectrum_figure
