# MOVED bandlift.models._base
from bandlift.models._base import is_model as is_model
from bandlift.models._base import load_model as load_model
