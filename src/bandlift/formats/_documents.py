# MOVED bandlift.formats._output
from bandlift.formats._output import digest as digest
from bandlift.formats._output import markdown_table as markdown_table
from bandlift.formats._output import markdown_text as markdown_text
from bandlift.formats._output import read_json as read_json
from bandlift.formats._output import strict_json as strict_json
from bandlift.formats._output import write_json as write_json
from bandlift.formats._output import write_text as write_text
