<?xml version="1.0"?>
<!-- An arm of 0.3 m that hangs from a motor. At the angle 0 it points straight down. -->
<robot name="arm">
  <link name="world"/>
  <joint name="shoulder" type="revolute">
    <parent link="world"/>
    <child link="arm"/>
    <origin xyz="0 0 1"/>
    <axis xyz="0 1 0"/>
    <limit lower="-2" upper="2" effort="2" velocity="20"/>
    <dynamics damping="0.2"/>
  </joint>
  <link name="arm">
    <inertial>
      <origin xyz="0 0 -0.3"/>
      <mass value="0.5"/>
      <inertia ixx="0.005" iyy="0.005" izz="0.001" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 -0.15"/>
      <geometry><box size="0.03 0.03 0.3"/></geometry>
    </visual>
  </link>
</robot>
