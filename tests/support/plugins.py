"""A plug-in backbone that uses only Flax."""

import flax.linen as nn

PLUGIN_SETTINGS = (
    "network.backbone=batch_norm",
    "network.options.channels=4",
    "sampling.crop=[32,32]",
    "training.schedule=constant",
)


class BatchNormBackbone(nn.Module):
    """Its first layer normalises the input, so that layer's statistics can be computed from a batch."""

    channels: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.5, name="norm")(x)
        x = nn.Conv(self.channels, (8, 8), strides=8)(x)
        return nn.Dropout(0.5, deterministic=not train)(x)
