"""From a few bands per frame to dense spectral video.

A frame takes this route. docs/video.md explains the method.

1. `restoration` reads ahead to learn the clip's layout, and then slides a window over it.
2. `_clip` checks each frame, and measures its bands' levels and noise.
3. `_alignment` brings a frame's bands to one place and one time. `_draft` may shrink it.
4. `_fusion`, the default method, fills in the other bands. It has `_samples` fetch them from
   neighbouring frames along the motion from `_motion`, and `_prediction` regress them on the
   frame's own bands. `sparse` is the other method.
5. `_broad` turns the channels into spectra, unless they are narrow bands already.
"""
