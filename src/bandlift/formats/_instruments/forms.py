# MOVED bandlift.formats._spectra
from bandlift.formats._spectra import FORMS as FORMS
from bandlift.formats._spectra import PLAIN as PLAIN
from bandlift.formats._spectra import Form as Form
from bandlift.formats._spectra import Variables as Variables
from bandlift.formats._spectra import binary_form as binary_form
from bandlift.formats._spectra import read_columns as read_columns
from bandlift.formats._spectra import read_file as read_file
