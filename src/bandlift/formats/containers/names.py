# MOVED bandlift.formats._names
from bandlift.formats._names import NANOMETRES as NANOMETRES
from bandlift.formats._names import SECONDS as SECONDS
from bandlift.formats._names import SHORTEST_NM as SHORTEST_NM
from bandlift.formats._names import counters as counters
from bandlift.formats._names import entries as entries
from bandlift.formats._names import files_below as files_below
from bandlift.formats._names import images_in as images_in
from bandlift.formats._names import pattern as pattern
from bandlift.formats._names import tiffs_in as tiffs_in
from bandlift.formats._names import to_nanometres as to_nanometres
from bandlift.formats._names import wavelengths_in as wavelengths_in
