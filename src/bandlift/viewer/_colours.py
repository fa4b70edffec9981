# MOVED bandlift.viewer._maps
from bandlift.viewer._maps import lighting_matrices as lighting_matrices
from bandlift.viewer._maps import picture as picture
