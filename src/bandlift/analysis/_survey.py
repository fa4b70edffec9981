"""Moved to `_region_table`."""

from bandlift.analysis._region_table import RegionQuery as Survey
from bandlift.analysis._region_table import Result, region_table

__all__ = ["Result", "Survey", "region_table"]
