"""The experiments of Mian and Hartley, on composed clips or on dense video."""
