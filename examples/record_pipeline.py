"""Records two runs of a real model through a diffusers pipeline, and checks them. It downloads 140 MB.

DPM-Solver++ conforms. DDIM on 13 linspace steps does not: it steps by 76 where its list steps by 83.
"""

from diffusers import DDIMPipeline, DDIMScheduler, DDPMPipeline, DPMSolverMultistepScheduler

import alphabar

pipeline = DDPMPipeline.from_pretrained("google/ddpm-cifar10-32")
config = pipeline.scheduler.config

pipeline.scheduler = DPMSolverMultistepScheduler.from_config(config)
with alphabar.record(pipeline) as run:
    pipeline(num_inference_steps=13)
print(alphabar.check(run))

pipeline = DDIMPipeline(pipeline.unet, DDIMScheduler.from_config(config, timestep_spacing="linspace"))
with alphabar.record(pipeline) as run:
    pipeline(num_inference_steps=13)
print(alphabar.check(run))
