"""Names for values, after the model's tensors. They are only hints for the printer, and passes hand them on."""

import re

from xdsl.ir import Operation, SSAValue

_LONGEST = 32  # characters; the end of a long name is what tells it apart
_UNPRINTABLE = re.compile(r"[^A-Za-z0-9_.]+")
_NUMBERED = re.compile(r"_(?=\d+$)")
_REARRANGING = ("nn.transpose", "nn.reshape", "nn.cast")


def name_after(value: SSAValue, tensor: str) -> None:
    """Also names what the value only rearranges or rounds, since that is what stays when such ops cancel."""
    # TFLite joins the names of fused nodes with ";". xDSL takes a final "_2" for its own numbering, and drops it.
    hint = _NUMBERED.sub(".", _UNPRINTABLE.sub("_", tensor.partition(";")[0])[-_LONGEST:].strip("_."))
    while hint and value.name_hint is None:
        value.name_hint = f"t{hint}" if hint[0].isdigit() else hint
        if not isinstance(op := value.owner, Operation) or op.name not in _REARRANGING:
            return
        value = op.operands[0]
