<?xml version="1.0"?>
<!-- A quadruped of 12.5 kg, with three joints in each leg. x is forward, y left and z up.
     Only the trunk and the feet collide. -->
<robot name="quadruped">
  <material name="orange"><color rgba="0.95 0.5 0.12 1"/></material>
  <material name="grey"><color rgba="0.8 0.82 0.85 1"/></material>
  <material name="dark"><color rgba="0.16 0.17 0.2 1"/></material>

  <link name="trunk">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="5.5"/>
      <inertia ixx="0.0221" iyy="0.0717" izz="0.0827" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <geometry><box size="0.38 0.19 0.11"/></geometry>
      <material name="orange"/>
    </visual>
    <visual>
      <origin xyz="0.2 0 0.04"/>
      <geometry><box size="0.06 0.1 0.05"/></geometry>
      <material name="dark"/>
    </visual>
    <collision>
      <geometry><box size="0.38 0.19 0.11"/></geometry>
    </collision>
  </link>

  <!-- Front left leg -->
  <joint name="FL_hip_joint" type="revolute">
    <parent link="trunk"/>
    <child link="FL_hip"/>
    <origin xyz="0.19 0.05 0"/>
    <axis xyz="1 0 0"/>
    <limit lower="-0.8" upper="0.8" effort="24" velocity="30"/>
    <dynamics damping="0.1"/>
  </joint>
  <link name="FL_hip">
    <inertial>
      <origin xyz="0 0.04 0"/>
      <mass value="0.6"/>
      <inertia ixx="0.0005" iyy="0.0005" izz="0.0005" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0.05 0" rpy="1.5708 0 0"/>
      <geometry><cylinder radius="0.04" length="0.06"/></geometry>
      <material name="dark"/>
    </visual>
  </link>
  <joint name="FL_thigh_joint" type="revolute">
    <parent link="FL_hip"/>
    <child link="FL_thigh"/>
    <origin xyz="0 0.08 0"/>
    <axis xyz="0 1 0"/>
    <limit lower="-1.0" upper="2.6" effort="24" velocity="30"/>
    <dynamics damping="0.1"/>
  </joint>
  <link name="FL_thigh">
    <inertial>
      <origin xyz="0 0 -0.05"/>
      <mass value="0.9"/>
      <inertia ixx="0.0035" iyy="0.0035" izz="0.0004" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 -0.105"/>
      <geometry><box size="0.04 0.028 0.21"/></geometry>
      <material name="grey"/>
    </visual>
  </link>
  <joint name="FL_calf_joint" type="revolute">
    <parent link="FL_thigh"/>
    <child link="FL_calf"/>
    <origin xyz="0 0 -0.21"/>
    <axis xyz="0 1 0"/>
    <limit lower="-2.7" upper="-0.6" effort="24" velocity="30"/>
    <dynamics damping="0.1"/>
  </joint>
  <link name="FL_calf">
    <inertial>
      <origin xyz="0 0 -0.105"/>
      <mass value="0.2"/>
      <inertia ixx="0.0008" iyy="0.0008" izz="0.00002" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin rpy="1.5708 0 0"/>
      <geometry><cylinder radius="0.024" length="0.034"/></geometry>
      <material name="dark"/>
    </visual>
    <visual>
      <origin xyz="0 0 -0.105"/>
      <geometry><cylinder radius="0.011" length="0.21"/></geometry>
      <material name="grey"/>
    </visual>
  </link>
  <joint name="FL_ankle" type="fixed">
    <parent link="FL_calf"/>
    <child link="FL_foot"/>
    <origin xyz="0 0 -0.21"/>
  </joint>
  <link name="FL_foot">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="0.05"/>
      <inertia ixx="0.00001" iyy="0.00001" izz="0.00001" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <geometry><sphere radius="0.022"/></geometry>
      <material name="dark"/>
    </visual>
    <collision>
      <geometry><sphere radius="0.022"/></geometry>
    </collision>
  </link>

  <!-- Front right leg -->
  <joint name="FR_hip_joint" type="revolute">
    <parent link="trunk"/>
    <child link="FR_hip"/>
    <origin xyz="0.19 -0.05 0"/>
    <axis xyz="1 0 0"/>
    <limit lower="-0.8" upper="0.8" effort="24" velocity="30"/>
    <dynamics damping="0.1"/>
  </joint>
  <link name="FR_hip">
    <inertial>
      <origin xyz="0 -0.04 0"/>
      <mass value="0.6"/>
      <inertia ixx="0.0005" iyy="0.0005" izz="0.0005" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 -0.05 0" rpy="1.5708 0 0"/>
      <geometry><cylinder radius="0.04" length="0.06"/></geometry>
      <material name="dark"/>
    </visual>
  </link>
  <joint name="FR_thigh_joint" type="revolute">
    <parent link="FR_hip"/>
    <child link="FR_thigh"/>
    <origin xyz="0 -0.08 0"/>
    <axis xyz="0 1 0"/>
    <limit lower="-1.0" upper="2.6" effort="24" velocity="30"/>
    <dynamics damping="0.1"/>
  </joint>
  <link name="FR_thigh">
    <inertial>
      <origin xyz="0 0 -0.05"/>
      <mass value="0.9"/>
      <inertia ixx="0.0035" iyy="0.0035" izz="0.0004" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 -0.105"/>
      <geometry><box size="0.04 0.028 0.21"/></geometry>
      <material name="grey"/>
    </visual>
  </link>
  <joint name="FR_calf_joint" type="revolute">
    <parent link="FR_thigh"/>
    <child link="FR_calf"/>
    <origin xyz="0 0 -0.21"/>
    <axis xyz="0 1 0"/>
    <limit lower="-2.7" upper="-0.6" effort="24" velocity="30"/>
    <dynamics damping="0.1"/>
  </joint>
  <link name="FR_calf">
    <inertial>
      <origin xyz="0 0 -0.105"/>
      <mass value="0.2"/>
      <inertia ixx="0.0008" iyy="0.0008" izz="0.00002" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin rpy="1.5708 0 0"/>
      <geometry><cylinder radius="0.024" length="0.034"/></geometry>
      <material name="dark"/>
    </visual>
    <visual>
      <origin xyz="0 0 -0.105"/>
      <geometry><cylinder radius="0.011" length="0.21"/></geometry>
      <material name="grey"/>
    </visual>
  </link>
  <joint name="FR_ankle" type="fixed">
    <parent link="FR_calf"/>
    <child link="FR_foot"/>
    <origin xyz="0 0 -0.21"/>
  </joint>
  <link name="FR_foot">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="0.05"/>
      <inertia ixx="0.00001" iyy="0.00001" izz="0.00001" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <geometry><sphere radius="0.022"/></geometry>
      <material name="dark"/>
    </visual>
    <collision>
      <geometry><sphere radius="0.022"/></geometry>
    </collision>
  </link>

  <!-- Rear left leg -->
  <joint name="RL_hip_joint" type="revolute">
    <parent link="trunk"/>
    <child link="RL_hip"/>
    <origin xyz="-0.19 0.05 0"/>
    <axis xyz="1 0 0"/>
    <limit lower="-0.8" upper="0.8" effort="24" velocity="30"/>
    <dynamics damping="0.1"/>
  </joint>
  <link name="RL_hip">
    <inertial>
      <origin xyz="0 0.04 0"/>
      <mass value="0.6"/>
      <inertia ixx="0.0005" iyy="0.0005" izz="0.0005" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0.05 0" rpy="1.5708 0 0"/>
      <geometry><cylinder radius="0.04" length="0.06"/></geometry>
      <material name="dark"/>
    </visual>
  </link>
  <joint name="RL_thigh_joint" type="revolute">
    <parent link="RL_hip"/>
    <child link="RL_thigh"/>
    <origin xyz="0 0.08 0"/>
    <axis xyz="0 1 0"/>
    <limit lower="-1.0" upper="2.6" effort="24" velocity="30"/>
    <dynamics damping="0.1"/>
  </joint>
  <link name="RL_thigh">
    <inertial>
      <origin xyz="0 0 -0.05"/>
      <mass value="0.9"/>
      <inertia ixx="0.0035" iyy="0.0035" izz="0.0004" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 -0.105"/>
      <geometry><box size="0.04 0.028 0.21"/></geometry>
      <material name="grey"/>
    </visual>
  </link>
  <joint name="RL_calf_joint" type="revolute">
    <parent link="RL_thigh"/>
    <child link="RL_calf"/>
    <origin xyz="0 0 -0.21"/>
    <axis xyz="0 1 0"/>
    <limit lower="-2.7" upper="-0.6" effort="24" velocity="30"/>
    <dynamics damping="0.1"/>
  </joint>
  <link name="RL_calf">
    <inertial>
      <origin xyz="0 0 -0.105"/>
      <mass value="0.2"/>
      <inertia ixx="0.0008" iyy="0.0008" izz="0.00002" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin rpy="1.5708 0 0"/>
      <geometry><cylinder radius="0.024" length="0.034"/></geometry>
      <material name="dark"/>
    </visual>
    <visual>
      <origin xyz="0 0 -0.105"/>
      <geometry><cylinder radius="0.011" length="0.21"/></geometry>
      <material name="grey"/>
    </visual>
  </link>
  <joint name="RL_ankle" type="fixed">
    <parent link="RL_calf"/>
    <child link="RL_foot"/>
    <origin xyz="0 0 -0.21"/>
  </joint>
  <link name="RL_foot">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="0.05"/>
      <inertia ixx="0.00001" iyy="0.00001" izz="0.00001" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <geometry><sphere radius="0.022"/></geometry>
      <material name="dark"/>
    </visual>
    <collision>
      <geometry><sphere radius="0.022"/></geometry>
    </collision>
  </link>

  <!-- Rear right leg -->
  <joint name="RR_hip_joint" type="revolute">
    <parent link="trunk"/>
    <child link="RR_hip"/>
    <origin xyz="-0.19 -0.05 0"/>
    <axis xyz="1 0 0"/>
    <limit lower="-0.8" upper="0.8" effort="24" velocity="30"/>
    <dynamics damping="0.1"/>
  </joint>
  <link name="RR_hip">
    <inertial>
      <origin xyz="0 -0.04 0"/>
      <mass value="0.6"/>
      <inertia ixx="0.0005" iyy="0.0005" izz="0.0005" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 -0.05 0" rpy="1.5708 0 0"/>
      <geometry><cylinder radius="0.04" length="0.06"/></geometry>
      <material name="dark"/>
    </visual>
  </link>
  <joint name="RR_thigh_joint" type="revolute">
    <parent link="RR_hip"/>
    <child link="RR_thigh"/>
    <origin xyz="0 -0.08 0"/>
    <axis xyz="0 1 0"/>
    <limit lower="-1.0" upper="2.6" effort="24" velocity="30"/>
    <dynamics damping="0.1"/>
  </joint>
  <link name="RR_thigh">
    <inertial>
      <origin xyz="0 0 -0.05"/>
      <mass value="0.9"/>
      <inertia ixx="0.0035" iyy="0.0035" izz="0.0004" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 -0.105"/>
      <geometry><box size="0.04 0.028 0.21"/></geometry>
      <material name="grey"/>
    </visual>
  </link>
  <joint name="RR_calf_joint" type="revolute">
    <parent link="RR_thigh"/>
    <child link="RR_calf"/>
    <origin xyz="0 0 -0.21"/>
    <axis xyz="0 1 0"/>
    <limit lower="-2.7" upper="-0.6" effort="24" velocity="30"/>
    <dynamics damping="0.1"/>
  </joint>
  <link name="RR_calf">
    <inertial>
      <origin xyz="0 0 -0.105"/>
      <mass value="0.2"/>
      <inertia ixx="0.0008" iyy="0.0008" izz="0.00002" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin rpy="1.5708 0 0"/>
      <geometry><cylinder radius="0.024" length="0.034"/></geometry>
      <material name="dark"/>
    </visual>
    <visual>
      <origin xyz="0 0 -0.105"/>
      <geometry><cylinder radius="0.011" length="0.21"/></geometry>
      <material name="grey"/>
    </visual>
  </link>
  <joint name="RR_ankle" type="fixed">
    <parent link="RR_calf"/>
    <child link="RR_foot"/>
    <origin xyz="0 0 -0.21"/>
  </joint>
  <link name="RR_foot">
    <inertial>
      <origin xyz="0 0 0"/>
      <mass value="0.05"/>
      <inertia ixx="0.00001" iyy="0.00001" izz="0.00001" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <geometry><sphere radius="0.022"/></geometry>
      <material name="dark"/>
    </visual>
    <collision>
      <geometry><sphere radius="0.022"/></geometry>
    </collision>
  </link>
</robot>
