<!-- crane.sdf in MJCF. -->
<mujoco model="yard">
  <compiler angle="radian"/>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1"/>
    <body name="hook" pos="0 0 0.3">
      <inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>
      <joint name="lift" type="slide" axis="0 0 1"/>
    </body>
    <body name="crate" pos="0 0 0.1">
      <freejoint/>
      <geom type="box" size="0.1 0.1 0.1" mass="2"/>
    </body>
    <body name="fence" pos="5 0 0.5" euler="0 0 1.5707963268">
      <geom type="box" pos="0 0.5 0" size="2 1 0.5"/>
    </body>
    <body name="ball" pos="9 0 0.1">
      <freejoint/>
      <geom type="sphere" size="0.1" mass="1"/>
    </body>
  </worldbody>
</mujoco>
