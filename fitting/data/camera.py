"""A digital camera, from photons to Y'CbCr: the noise that it adds to a scene."""

from __future__ import annotations

import cv2
import numpy as np

from fitting.data.colour import TO_YCC, Clip, planes_of
from fitting.data.draws import Array, Draws, blurred

_BLACK, _WHITE = 8192.0, 40000.0  # raw codes: room for noise below black and above white
_DEMOSAICERS = (cv2.COLOR_BayerBG2RGB, cv2.COLOR_BayerBG2RGB_EA)  # OpenCV's name for an RGGB mosaic


class Camera:
    def __init__(self, draws: Draws) -> None:
        self._draws = draws
        self._gamma, self._toe = draws.uniform(1.9, 2.6), draws.log_uniform(0.001, 0.03)
        self._balance = np.array([draws.uniform(1.3, 2.6), 1, draws.uniform(1.2, 2.6)], np.float32)
        saturation = draws.uniform(1, 2.1)
        self._matrix = (saturation * np.eye(3) + (1 - saturation) * np.array([0.28, 0.5, 0.22])) * self._balance
        self._shot = draws.log_uniform(5e-4, 4e-2)  # variance at white, of which full scale is 1
        self._read = self._shot * draws.log_uniform(1e-3, 5e-2)
        self._demosaicer = draws.pick(_DEMOSAICERS)
        self._chroma_blur = draws.pick((0.0, draws.log_uniform(0.7, 5)), (1, 3))
        self._denoises = draws.chance(0.65)
        self._coring = draws.pick((0.0, draws.uniform(0.3, 1)), (1, 1))
        self._coring_blur = draws.uniform(0.6, 1.6)
        self._speckle = draws.pick((0.0, draws.uniform(0.3, 1.5)), (7, 3))  # deviations that its denoiser takes off
        self._chroma_gain = draws.pick((1.0, draws.log_uniform(0.15, 1)), (3, 2))
        self._sharpening = draws.pick((0.0, draws.uniform(0.2, 1.5)), (1, 2))
        self._sharpening_blur = draws.uniform(0.7, 2)
        self._streak = draws.pick((0.0, draws.uniform(0.6, 1.8)), (5, 3))  # pixels
        self._flatness = draws.pick((0.0, draws.log_uniform(0.6, 2.5)), (1, 1))  # noise variances that count as flat
        self._bilateral = draws.pick((0.0, draws.log_uniform(0.6, 2)), (3, 2))  # its range, in deviations of the noise

    def noise(self, rgb: Array) -> Clip:
        """What the sensor's noise changes in the developed picture. The frames are developed as one tall picture."""
        frames, side = rgb.shape[:2]
        pixels = rgb.reshape(-1, side, 3)
        mosaic, gains = pixels[..., 1].copy(), np.ones(pixels.shape[:2], np.float32)
        for channel, site in ((0, np.s_[::2, ::2]), (2, np.s_[1::2, 1::2])):
            mosaic[site], gains[site] = pixels[..., channel][site], self._balance[channel]
        raw = (mosaic / 255) ** self._gamma / gains
        noisy = raw + np.sqrt(self._shot * raw + self._read) * self._draws.normal(*raw.shape)
        developed, expected = self._developed(noisy), self._developed(raw)
        if self._denoises:
            # Clipping and gamma make noise shift the colours, and a denoiser then hides by how much. A network that
            # guessed would regrade real footage, so the shift is taken out. Noise of the opposite sign tells it.
            expected += blurred((developed + self._developed(2 * raw - noisy)) / 2 - expected, 2)
        luma, *chroma = planes_of(cv2.transform(developed - expected, TO_YCC * 255))
        if self._denoises:
            luma = self._denoised(pixels[..., 1], luma)
        luma = luma + self._sharpening * (luma - blurred(luma, self._sharpening_blur))
        planes = [luma, *(self._chroma_gain * blurred(each, self._chroma_blur) for each in chroma)]
        return [each.reshape(frames, side, side) for each in planes]

    def _denoised(self, picture: Array, noise: Array) -> Array:
        """The camera's own denoiser takes fine noise and leaves coarse."""
        if self._bilateral:
            return self._smoothed_but_for_outliers(picture, noise)
        if self._streak:
            noise = self._along_edges(picture, noise)
        if self._flatness:
            noise = self._smoothed_where_flat(picture, noise)
        noise = noise + self._coring * (blurred(noise, self._coring_blur) - noise)
        if self._speckle:  # a soft threshold, which leaves only the peaks
            fine = noise - blurred(noise, self._coring_blur)
            threshold = self._speckle * blurred(abs(fine), 8)
            noise = noise - 0.8 * np.clip(fine, -threshold, threshold)
        return noise

    def _smoothed_but_for_outliers(self, picture: Array, noise: Array) -> Array:
        """A bilateral filter, which leaves the noise's peaks as sharp specks, and more of them in busy places."""
        noise = blurred(noise, self._draws.uniform(0, 0.6))
        side = picture.shape[1]
        settings = self._draws.pick((5, 7)), self._bilateral * float(noise[:side].std()) + 0.01, 3.0
        smoothed: Array = cv2.bilateralFilter(picture + noise, *settings) - cv2.bilateralFilter(picture, *settings)
        return smoothed

    def _along_edges(self, picture: Array, noise: Array) -> Array:
        """Edge-directed interpolation. Where there is no edge the noise picks the direction, and becomes a maze."""
        noisy, window = picture + noise, (self._draws.pick((3, 5)),) * 2
        across, down = (cv2.blur(abs(cv2.Sobel(noisy, -1, dx, 1 - dx, ksize=1)), window) for dx in (1, 0))
        streaks: Array = np.where(across < down, blurred(noise, self._streak, 0.2), blurred(noise, 0.2, self._streak))
        return streaks

    def _smoothed_where_flat(self, picture: Array, noise: Array) -> Array:
        """A Lee filter, which leaves the noise at edges, in texture, and in patches where it happened to be strong."""
        blur, window = self._draws.uniform(0.8, 2.2), (self._draws.pick((3, 5, 7)),) * 2
        fine = noise - blurred(noise, blur)
        variance = cv2.blur((picture - blurred(picture, blur) + fine) ** 2, window)
        taken = np.minimum(self._flatness * cv2.blur(fine**2, (17, 17)) / (abs(variance) + 1e-6), 1)
        smoothed: Array = noise - self._draws.uniform(0.4, 0.9) * taken * fine
        return smoothed

    def _developed(self, raw: Array) -> Array:
        codes = np.clip(raw * _WHITE + (_BLACK + 0.5), 0, 65535).astype(np.uint16)
        demosaiced = cv2.cvtColor(codes, self._demosaicer).astype(np.float32)
        light = cv2.transform(demosaiced, np.column_stack([self._matrix, -_BLACK * self._matrix.sum(1)]) / _WHITE)
        encoded: Array = (np.clip(light, 0, 1, out=light) + self._toe) ** (1 / self._gamma)
        return encoded
