"""TabM (Gorishniy, Kotelnikov and Babenko, arXiv:2410.24210), from its authors' package."""

import warnings

import tabm
from rtdl_num_embeddings import PiecewiseLinearEmbeddings
from torch import nn

from qfbench.models.network import Embedded, NetworkModel, Quantiles, bin_edges
from qfbench.training.settings import TabmSettings


class TabmModel(NetworkModel):
    """Built from the parts of `tabm.TabM`, which would embed the one-hot columns too."""

    name, settings_class = "tabm", TabmSettings
    libraries = ("torch", "tabm", "rtdl_num_embeddings")

    def layers(
        self, settings: TabmSettings, width: int, quantiles: Quantiles, n_outputs: int
    ) -> nn.Module:
        layers, widths, scaling = nn.Sequential(), [1] * width, "random-signs"
        if settings.d_embedding and (n_continuous := len(quantiles)):
            edges = [bin_edges(own, settings.n_bins) for own in quantiles]
            with warnings.catch_warnings(action="ignore"):  # a column of two values has one bin
                bins = PiecewiseLinearEmbeddings(
                    edges, settings.d_embedding, activation=False, version="B"
                )
            layers.append(Embedded(bins, n_continuous))
            widths[:n_continuous], scaling = [settings.d_embedding] * n_continuous, "normal"
        is_packed = settings.arch_type == "tabm-packed"
        backbone = tabm.make_tabm_backbone(
            d_in=sum(widths),
            start_scaling_init=None if is_packed else scaling,
            start_scaling_init_chunks=None if is_packed else widths,
            **settings.model_dump(include={"n_blocks", "d_block", "dropout", "k", "arch_type"}),
        )
        output = tabm.LinearEnsemble(settings.d_block, n_outputs, k=settings.k)
        return layers.extend([tabm.EnsembleView(k=settings.k), backbone, output])
