"""The sampling methods. Each predicts the next state from the recorded history, in any arithmetic."""

from . import ddim, ddpm, deis, dpmpp, euler, lcm, lms, plms, tcd, two_stage, unipc

# Where two give the same numbers, the earlier is named.
METHODS = {
    method.name: method
    for method in (
        *(ddpm.METHOD, ddim.METHOD, euler.EULER, euler.ANCESTRAL, lcm.METHOD, tcd.METHOD),
        *(dpmpp.TWO, dpmpp.TWO_SDE, unipc.METHOD, two_stage.HEUN, two_stage.DPM2, two_stage.DPMPP_2S),
        *(dpmpp.THREE, dpmpp.THREE_SDE, lms.METHOD, deis.METHOD, plms.METHOD),
    )
}
