"""One step of MJX's physics, for a cart with a pole whose hinge has limits."""

import numpy as np

import jaxcross

CART_POLE = """
<mujoco>
  <option timestep="0.01" iterations="1" ls_iterations="4"/>
  <default><geom contype="0" conaffinity="0"/></default>
  <worldbody>
    <body>
      <joint name="slider" type="slide" axis="1 0 0"/>
      <geom type="box" size="0.2 0.1 0.05" mass="1"/>
      <body>
        <joint type="hinge" axis="0 1 0" range="-30 30"/>
        <geom type="capsule" fromto="0 0 0 0 0 0.6" size="0.04" mass="0.2"/>
      </body>
    </body>
  </worldbody>
  <actuator><motor joint="slider" gear="10"/></actuator>
</mujoco>
"""


@jaxcross.example("libraries/mjx")
def cart_pole():
    import mujoco
    from mujoco import mjx

    model = mjx.put_model(mujoco.MjModel.from_xml_string(CART_POLE))
    start = mjx.make_data(model)

    def step(qpos, qvel, ctrl):
        data = mjx.step(model, start.replace(qpos=qpos, qvel=qvel, ctrl=ctrl))
        return {"qpos": data.qpos, "qvel": data.qvel}

    inputs = [np.float32([0.1, 0.6]), np.float32([-0.3, 0.5]), np.float32([0.4])]
    return jaxcross.ModelHarness.from_function(step, inputs)
