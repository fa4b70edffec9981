site_name: bandlift
site_description: Full spectra from a few measured bands
theme: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
            show_signature_annotations: true
            # `recover` describes the keywords that it takes as **options.
            docstring_options: {warn_missing_types: false}
nav:
  - index.md
  - Tutorials:
      - tutorials/photo.md
      - tutorials/own-spectra.md
      - tutorials/two-lamps.md
      - tutorials/known-spectra.md
      - tutorials/filter-wheel.md
      - tutorials/mosaic.md
  - Photos:
      - photos.md
      - photo-files.md
      - cameras-and-lamps.md
      - mosaics.md
  - More evidence:
      - calibration.md
      - captures.md
      - known-spectra.md
      - spectra-files.md
      - models.md
      - model-card.md
  - Video:
      - video.md
      - video-files.md
      - capture.md
  - Using the result:
      - analysis.md
      - matching.md
      - colour.md
      - viewing.md
      - cubes.md
      - batches.md
  - Measuring:
      - results.md
      - metrics.md
      - benchmark.md
      - video-benchmark.md
  - Methods:
      - gaussian-processes.md
      - sparse-video.md
      - solvers.md
      - extending.md
  - api.md
