"""For mypy alone. It reports an unused ignore if a layer's arguments lose their types."""

import tf_sparseconv as sc

convolution: sc.layers.Conv3D = sc.layers.Conv3D(8, 3, strides=2)
sc.layers.Conv3D("8", 3)  # type: ignore[arg-type]
sc.layers.Conv2DTranspose()  # type: ignore[call-arg]
sc.layers.DepthwiseConv1D(depth_multiplier=0.5)  # type: ignore[arg-type]
sc.layers.MaxPooling4D(expand="yes")  # type: ignore[arg-type]
sc.layers.UpSampling3D(reduce=1)  # type: ignore[arg-type]
