"""Recurrent layers, which take whole sequences, and cells, which take one step."""

from glueball.blocks.rnn.cell import HybridRecurrentCell as HybridRecurrentCell, RecurrentCell as RecurrentCell
from glueball.blocks.rnn.compound_cells import (
    BidirectionalCell as BidirectionalCell,
    HybridSequentialRNNCell as HybridSequentialRNNCell,
    SequentialRNNCell as SequentialRNNCell,
)
from glueball.blocks.rnn.convolutional_cells import *
from glueball.blocks.rnn.gated_cells import (
    GRUCell as GRUCell,
    LSTMCell as LSTMCell,
    LSTMPCell as LSTMPCell,
    RNNCell as RNNCell,
)
from glueball.blocks.rnn.layers import GRU as GRU, LSTM as LSTM, RNN as RNN
from glueball.blocks.rnn.modifier_cells import (
    DropoutCell as DropoutCell,
    ModifierCell as ModifierCell,
    ResidualCell as ResidualCell,
    VariationalDropoutCell as VariationalDropoutCell,
    ZoneoutCell as ZoneoutCell,
)
from glueball.nd.exports import export_all as _export_all

_export_all(globals())
