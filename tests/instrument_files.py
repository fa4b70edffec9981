"""Writers of each instrument's form. Each takes wavelengths in nm and one spectrum of 0-1."""

import io
import struct
import zipfile

import numpy as np


def rows(*columns, separator="\t", form=".8g"):
    table = zip(*np.broadcast_arrays(*columns), strict=True)
    return "".join(separator.join(format(value, form) for value in row) + "\n" for row in table)


def counts(grid, values):
    """Return the sample, the dark and the reference that a reflectance comes from."""
    dark, lamp = 900 + 0.1 * grid, 20_000 + 10 * grid
    return dark + values * lamp, dark, dark + lamp


def ocean(header, body):
    marker = ">>>>>{} Processed Spectral Data<<<<<\n"
    return f"{header}\n{marker.format('Begin')}{body}{marker.format('End')}"


def jaz(grid, values, absorbance=False):
    sample, dark, white = counts(grid, values)
    result = -np.log10(values) if absorbance else 100 * values
    return ocean("Jaz Data File", "W\tD\tR\tS\tP\n" + rows(grid, dark, white, sample, result))


def jaz_irradiance(grid, values):
    body = "W\tD\tS\tP\n" + rows(grid, 900, 5000, values, form=".6f").replace(".", ",")
    return ocean("Jaz Absolute Irradiance File", body) + ">>>>>Begin Calibration Data<<<<<\n4e-5\n"


def ocean_view(grid, values, node="Reflection_3"):
    header = f"Data from {node}.txt Node\n\nNumber of Pixels in Spectrum: {len(grid)}\n"
    return header + ">>>>>Begin Spectral Data<<<<<\n" + rows(grid, 100 * values)


def ocean_view_series(grid, values):
    top, line = ("\t".join(f"{v:.8g}" for v in row) for row in (grid, 100 * values))
    start = "Data from Reflection Node\n>>>>>Begin Spectral Data<<<<<\n"
    return f"{start}\t\t{top}\n12:01:02.345\t1612345678901\t{line}\n"


def spectra_suite(grid, values):
    header = "SpectraSuite Data File\nReference Spectrum Present: Yes"
    return ocean(header, rows(grid, 100 * values))


def proc_spec(grid, values, mode="Reflection", saturated="false"):
    """The first step of the processing links to the sample's pixels, and lists none."""

    def listed(tag, numbers):
        return f"<{tag}>{''.join(f'<double>{v}</double>' for v in numbers)}</{tag}>"

    sample, dark, white = (listed("pixelValues", c) for c in counts(grid, values))
    result = -np.log10(values) if mode == "Absorbance" else 100 * values
    document = (
        f"<spectrum><userName>\x01é</userName><saturated>{saturated}</saturated>{sample}"
        f'{listed("channelWavelengths", grid)}<processedPixels reference="../pixelValues"/>'
        f'{listed("processedPixels", result)}<yUnits class="{mode}IntensityDescriptor"/>'
        f"<darkSpectrum>{dark}</darkSpectrum>"
        f"<referenceSpectrum>{white}</referenceSpectrum></spectrum>"
    )
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("ps_1.xml", document)
    return file.getvalue()


def jcamp_block(title, unit, grid, data):
    return (
        f"##TITLE= {title}\n##JCAMP-DX= 5 $$ a remark\n##XUNITS= NANOMETERS\n##YUNITS= {unit}\n"
        f"##FIRSTX= {grid[0]}\n##LASTX= {grid[-1]}\n##NPOINTS= {len(grid)}\n{data}##END=\n"
    )


def ocean_jcamp(grid, values):
    blocks = (
        jcamp_block(
            f"{title} SPECTRUM",
            "Transmission (%)",
            grid,
            "##XYPOINTS= (XY..XY)\n" + rows(grid, signal, separator=", ", form=".3f"),
        ).replace(".", ",")
        for title, signal in zip(
            ("PROCESSED", "DARK", "REFERENCE"), counts(grid, values), strict=True
        )
    )
    return "##TITLE= EXPORT\n##DATA TYPE= LINK\n" + "".join(blocks) + "##END=\n"


def jcamp(grid, values):
    data = "##YFACTOR= 1e-4\n##XYDATA= (X++(Y..Y))\n" + rows(grid, 1e6 * values, separator=" ")
    return jcamp_block("leaf", "REFLECTANCE %", grid, data)


def avantes(grid, values):
    header = "name\0\0\0\nWave ;Sample ;Dark ;Reference;Reflectance\n"
    units = "[nm] ;[counts] ;[counts] ;[counts] ;[%]\n\n"
    return header + units + rows(grid, *counts(grid, values), 100 * values, separator=";")


def avasoft_8(grid, values, mode=5):
    """Two spectrometers, the infrared one first. Settings follow each one's arrays."""
    contents = b"AVS84\2"
    for part in np.array_split(np.array([grid, *counts(grid, values)], "<f4"), 2, axis=1)[::-1]:
        size = 322 + part.nbytes + 40
        header = struct.pack("<IxB77xHH235x", size, mode, 3, part.shape[1] + 2)
        contents += header + part.tobytes() + bytes(50)
    return contents


def avasoft_7(grid, values):
    header = np.zeros(100)
    header[[0, 74, 75, 80]] = 70, grid[0], grid[1] - grid[0], len(grid) - 1
    sample, dark, white = counts(grid, values)
    return np.r_[header, np.c_[sample, white, dark].ravel(), 50, 1, 0].astype("<f4").tobytes()


def asd(grid, values, kind=1, tail=b""):
    header = bytearray(b"as7".ljust(484, b"\0"))
    struct.pack_into("<B4xffB4xH", header, 186, kind, grid[0], grid[1] - grid[0], 2, len(grid))
    struct.pack_into("<I", header, 390, 34)
    white = 20_000.0 + grid
    between = struct.pack("<h16xH4s", -1, 4, b"note")
    return bytes(header) + (values * white).tobytes() + between + white.tobytes() + tail


def asd_radiance(grid, values):
    entries = b"".join(struct.pack("<B20xihh", kind, 68, 1, 1) for kind in (1, 2, 3))
    base, lamp, fibre = np.full(len(grid), np.pi), grid / 500, 2 * (20_000.0 + grid) * grid / 500
    return asd(grid, values, 2, bytes(54) + b"\3" + entries + np.r_[base, lamp, fibre].tobytes())


def asd_text(grid, values):
    header = (
        "Text conversion of header file a.asd\n\0\0\0\nData is compared to a white reference:\n"
    )
    return header + "Wavelength\ta.asd\n" + rows(grid, values)


def svc(grid, values):
    """The first detector runs two bands into the second, which starts two bands early."""
    half = len(grid) // 2
    order = np.r_[: half + 2, half - 2 : len(grid)]
    shown = values[order]
    shown[half : half + 4] = 9
    body = rows(grid[order], 5e4, 5e4 * shown, 100 * shown, separator="  ")
    return "/*** Spectra Vista SIG Data ***/\nunits= Radiance, Radiance\ndata= \n" + body


def sed(grid, values):
    header = f"Channels: {len(grid)}\nData:\nWvl\tRad. (Ref.)\tRad. (Target)\tReflect. [1.0]\n"
    return header + rows(grid, 0.2, 0.2 * values, values)


def wasatch(grid, values):
    header = (
        "Technique,Transmission\nLaser Power,100\n\nPixel,Wavelength,Processed,Raw,Dark,Reference\n"
    )
    pixels = np.arange(len(grid))
    return header + rows(pixels, grid, 100 * values, *counts(grid, values), separator=",")


def ecostress(grid, values):
    header = (
        "Name: Oak\nX Units: Wavelength (micrometers)\nY Units: Reflectance (percent)\n"
        f"First X Value: 1\nNumber of X Values: {len(grid)}\nAdditional Information: none\n\n"
    )
    return header + rows(grid[::-1] / 1000, 100 * values[::-1])


def splib06(grid, values):
    header = "USGS Digital Spectral Library splib06a\n-----\nOak W1R1Ba AREF\ncopy of r 1\n"
    return header + rows(grid / 1000, values, 0, separator="    ", form=".6f")


def sfu(grid, values):
    return f"#! n={len(grid)} o={grid[0]} s={grid[1] - grid[0]}\n" + rows(values)


def cgats(grid, values):
    fields = " ".join(f"SPECTRAL_NM{nm:g}" for nm in grid)
    return (
        f"CGATS.17\nLGOROWLENGTH 6\nBEGIN_DATA_FORMAT\nSampleID SAMPLE_NAME LAB_L {fields}\n"
        f'END_DATA_FORMAT\nBEGIN_DATA\n1 "dark skin" 37.9 {rows(*values[:, None], separator=" ")}'
        "END_DATA\n"
    )


def cxf_document(grid, objects):
    span = f'<cc:WavelengthRange StartWL="{grid[0]}" Increment="{grid[1] - grid[0]}"/>'
    conditions = "".join(
        f'<cc:ColorSpecification Id="{name}">{span}</cc:ColorSpecification>'
        for name in ("M0", "M2")
    )
    return f'<?xml version="1.0"?>\n<cc:CxF xmlns:cc="CxF3-core">{objects}{conditions}</cc:CxF>'


def cxf_object(name, values, condition="M0", kind="Standard"):
    return (
        f'<cc:Object ObjectType="{kind}" Name="{name}" Id="{name}"><cc:ColorValues>'
        f'<cc:ReflectanceSpectrum ColorSpecification="{condition}">{rows(values)}'
        "</cc:ReflectanceSpectrum></cc:ColorValues>"
        '<cc:TagCollection><cc:Tag Name="Row" Value="2"/></cc:TagCollection></cc:Object>'
    )


def cxf(grid, values):
    return cxf_document(grid, cxf_object("A1", values))


def tm27(grid, values):
    points = "".join(
        f'<SpectralData wavelength="{nm}">{value}</SpectralData>'
        for nm, value in zip(grid, values, strict=True)
    )
    return f"<IESTM2714><SpectralQuantity>flux</SpectralQuantity>{points}</IESTM2714>"


def named_rows(pattern, grid, values):
    return "".join(pattern.format(nm, value) for nm, value in zip(grid, values, strict=True))


def sekonic(grid, values):
    row = "Spectral Data {:g}[nm],{}\n"
    coarse = named_rows(row, grid[::5], values[::5] + 0.01)
    return f"Tcp [K],4000\n\n{coarse}\n{named_rows(row, grid, values)}\nbin1,0.9,0.2\n"


def uprtek(grid, values):
    body = named_rows("{:g}nm(mW/m^2)\t{}\n", grid, values)
    return f"Model Name\tLI-180\nCustom3(380~780nm)\t0.9\n{body}R10\t90.5\n"


def li1800(grid, values):
    header = '"FILE:L1"\n"REM: sun (QNTM)"\n"MAX:  776NM  4.693E-01"\n'
    return header + rows(grid, values * grid / 119.627, separator="  ")


def photons(grid, values):
    return "nm,PFD (µmol m-2 s-1 nm-1)\n" + rows(grid, values * grid / 119.627, separator=",")


def raw_table(grid, values):
    return "nm,Sample,Dark,Reference\n" + rows(grid, *counts(grid, values), separator=",")


SURFACES = (
    *(jaz, ocean_view, ocean_view_series, spectra_suite, proc_spec, ocean_jcamp, jcamp, avantes),
    *(avasoft_8, avasoft_7, asd, asd_text, svc, sed, wasatch, ecostress, splib06, sfu, cgats, cxf),
    raw_table,
)
LAMPS = (jaz_irradiance, asd_radiance, tm27, sekonic, uprtek, li1800, photons)


def saved(folder, contents, name="reading.xyz"):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return path
