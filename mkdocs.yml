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
nav:
  - index.md
  - examples.md
  - Photos:
      - photos.md
      - photo-files.md
      - cameras-and-lamps.md
      - spectra-files.md
      - calibration.md
      - models.md
      - model-card.md
      - extending.md
  - Video:
      - video.md
      - video-files.md
      - capture.md
  - Using the result:
      - viewing.md
      - cubes.md
      - batches.md
  - Measuring:
      - metrics.md
      - benchmark.md
      - results.md
      - video-benchmark.md
  - The papers:
      - gaussian-processes.md
      - sparse-video.md
      - solvers.md
  - api.md
