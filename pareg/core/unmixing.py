"""Haemoglobin from amplitudes at several wavelengths.

With the extinction E (wavelengths, 2) and amplitudes a per unit of pulse energy, the concentrations c of oxy- and
deoxyhaemoglobin minimise |E c - a|², so c = (EᵀE)⁻¹ Eᵀ a. Total haemoglobin is their sum, and sO2 the first's share.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pareg.core.errors import InputError

LEAST_ANGLE = 0.01
"""In radians, between the two spectra. Below it, an error of 1% in one amplitude shifts sO2 by about a half."""


@dataclass(frozen=True, eq=False)
class Unmixing:
    inverse: np.ndarray
    """(2, wavelengths): from amplitudes to concentrations."""

    @classmethod
    def at(cls, wavelengths: Sequence[float], table: np.ndarray) -> "Unmixing":
        """`table` has rows of a wavelength in nm and both molar extinctions, and is linear in between."""
        known, *spectra = table[table[:, 0].argsort()].T
        if outside := [nm for nm in wavelengths if not known[0] <= nm <= known[-1]]:
            raise InputError(
                f"haemoglobin's extinction is tabulated from {known[0]:g} to {known[-1]:g} nm, and not at "
                f"{outside[0]:g}; give wavelengths in nm, or a table of your own with --extinction"
            )
        extinction = np.transpose([np.interp(wavelengths, known, spectrum) for spectrum in spectra])
        oxy, deoxy = extinction.T
        if not oxy @ deoxy < np.cos(LEAST_ANGLE) * np.linalg.norm(oxy) * np.linalg.norm(deoxy):
            listed = ", ".join(f"{nm:g}" for nm in wavelengths)
            raise InputError(f"oxy- and deoxyhaemoglobin cannot be told apart at {listed} nm")
        return cls(np.linalg.pinv(extinction / 1000).astype(np.float32))

    def __call__(self, amplitudes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """sO2 and total haemoglobin of (wavelengths, ...). Noise can take sO2 beyond 0 and 1."""
        oxy, deoxy = np.tensordot(self.inverse, amplitudes, 1)
        total = oxy + deoxy
        return oxy / np.where(total > 0, total, np.nan), total

    def maps(self, amplitudes: np.ndarray, weakest: float) -> dict[str, np.ndarray]:
        """`hbt`, and `so2` with NaN where the mean amplitude is no more than `weakest`, or a wavelength is missing."""
        so2, total = self(amplitudes)
        return {"so2": np.where((amplitudes.mean(0) > weakest) & (amplitudes > 0).all(0), so2, np.nan), "hbt": total}
