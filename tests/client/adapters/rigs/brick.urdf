<?xml version="1.0"?>
<robot name="brick">
  <link name="brick">
    <inertial>
      <mass value="2"/><inertia ixx="0.1" iyy="0.1" izz="0.1" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision><geometry><box size="1 1 0.1"/></geometry></collision>
  </link>
</robot>
