"""The built-in augmentations, which are for images."""

from fedreg import InputError
from fedreg.protocol import Array, Augmentation, Context, Noise, Tensors, option


class Crop(Augmentation):
    """Pad an image by reflection, and cut a random piece of its own size out of that."""

    is_by_row = True
    crop_padding: int = option(4, "The pixels that are added on each side.", at_least=1)

    def noise(self, ctx: Context) -> dict[str, Noise]:
        if self.crop_padding >= (side := min(_sides(ctx))):
            raise InputError(
                f"crop_padding={self.crop_padding} must be below an image's {side} pixels."
            )
        return {"down": Noise((), "uniform"), "across": Noise((), "uniform")}

    def apply(self, ctx: Context, batch: Tensors) -> Tensors:
        xp, (height, width) = ctx.xp, _sides(ctx)
        rows = xp.reshape(self._sources(ctx, ctx.noise["down"], height), (-1, height, 1))
        columns = xp.reshape(self._sources(ctx, ctx.noise["across"], width), (-1, 1, width))
        # This counts the images without the batch's length, which TensorFlow may not know.
        images = xp.reshape(xp.argsort(xp.zeros_like(batch["mask"])), (-1, 1, 1))
        pixels = xp.reshape(batch["x"], (-1, ctx.data.image_shape[2]))
        taken = xp.take(pixels, (images * height + rows) * width + columns, axis=0)
        return {"x": xp.reshape(taken, (-1, *ctx.data.input_shape))}

    def _sources(self, ctx: Context, uniform: Array, side: int) -> Array:
        """Return, for each image, the old row or column that each new one shows."""
        xp, reach, last = ctx.xp, self.crop_padding, side - 1
        shifts = xp.astype(xp.floor(uniform * (2 * reach + 1)), xp.int32) - reach
        places = xp.arange(side, dtype=xp.int32) + xp.expand_dims(shifts, axis=1)
        return last - xp.abs(last - xp.abs(places))


class Flip(Augmentation):
    """Mirror half of the images from left to right."""

    is_by_row = True

    def noise(self, ctx: Context) -> dict[str, Noise]:
        _sides(ctx)
        return {"coin": Noise((), "uniform")}

    def apply(self, ctx: Context, batch: Tensors) -> Tensors:
        xp, x, width = ctx.xp, batch["x"], _sides(ctx)[1]
        mirrored = xp.take(x, xp.arange(width - 1, -1, -1, dtype=xp.int32), axis=2)
        is_flipped = xp.reshape(ctx.noise["coin"] < 0.5, (-1, *[1] * len(ctx.data.input_shape)))
        return {"x": xp.where(is_flipped, mirrored, x)}


def _sides(ctx: Context) -> tuple[int, ...]:
    if len(ctx.data.image_shape) != 3:
        raise InputError(
            f"This augmentation needs images, but an example has the shape {ctx.data.input_shape}. "
            "Set input_shape, or augment=none."
        )
    return ctx.data.image_shape[:2]
