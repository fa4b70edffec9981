# MOVED bandlift.viewer._figures
from bandlift.viewer._figures import spectra_figure as spectra_figure
