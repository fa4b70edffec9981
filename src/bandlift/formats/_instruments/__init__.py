"""What spectrometers, lamp meters and spectral libraries write. `forms` lists them all."""
