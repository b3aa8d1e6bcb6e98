<?xml version="1.0"?>
<!-- Separate mechanisms on one fixed base, whose motions can be worked out by hand. -->
<robot name="rig" xmlns:xacro="http://www.ros.org/wiki/xacro">
  <xacro:macro name="mass" params="kg moment:=0.5 x:=0">
    <inertial>
      <origin xyz="${x} 0 0"/><mass value="${kg}"/>
      <inertia ixx="${moment}" iyy="${moment}" izz="${moment}" ixy="0" ixz="0" iyz="0"/>
    </inertial>
  </xacro:macro>
  <xacro:macro name="box" params="size">
    <collision><geometry><box size="${size}"/></geometry></collision>
    <visual><geometry><box size="${size}"/></geometry></visual>
  </xacro:macro>
  <xacro:macro name="moving" params="name child type axis y z:=1 effort:=1000 damping:=0 lower:=-9 leader:=none">
    <joint name="${name}" type="${type}">
      <parent link="base"/><child link="${child}"/><origin xyz="0 ${y} ${z}"/><axis xyz="${axis}"/>
      <limit lower="${lower}" upper="9" effort="${effort}" velocity="100"/>
      <dynamics damping="${damping}"/>
      <xacro:if value="${leader != 'none'}">
        <mimic joint="${leader}" multiplier="-2" offset="0.25"/>
      </xacro:if>
    </joint>
  </xacro:macro>
  <xacro:macro name="fixed" params="parent child xyz rpy:='0 0 0'">
    <joint name="${child}_mount" type="fixed">
      <parent link="${parent}"/><child link="${child}"/><origin xyz="${xyz}" rpy="${rpy}"/>
    </joint>
  </xacro:macro>

  <link name="base"><xacro:mass kg="1"/></link>

  <link name="sled"><xacro:mass kg="2"/></link>
  <xacro:moving name="rail" child="sled" type="prismatic" axis="1 0 0" y="0" effort="4"/>

  <link name="weight"><xacro:mass kg="1"/></link>
  <xacro:moving name="spring" child="weight" type="prismatic" axis="0 0 1" y="2"/>

  <link name="flywheel"><xacro:mass kg="1"/></link>
  <xacro:moving name="weak" child="flywheel" type="revolute" axis="0 0 1" y="4"/>

  <link name="finger"><xacro:mass kg="0.01" moment="0.0001"/></link>
  <xacro:moving name="stiff" child="finger" type="revolute" axis="0 0 1" y="6"/>

  <link name="hook"><xacro:mass kg="1"/></link>
  <xacro:moving name="hoist" child="hook" type="prismatic" axis="0 0 1" y="8" damping="2"/>

  <!-- The tip lies 1 m from the axis, on its side: its y axis points up. -->
  <link name="beam"><xacro:mass kg="1"/></link>
  <xacro:moving name="pivot" child="beam" type="revolute" axis="0 0 1" y="10"/>
  <link name="tip"/>
  <xacro:fixed parent="beam" child="tip" xyz="1 0 0" rpy="${pi / 2} 0 0"/>
  <gazebo reference="tip"><sensor name="imu" type="imu"/></gazebo>

  <link name="ram"><xacro:mass kg="1"/></link>
  <xacro:moving name="servo" child="ram" type="prismatic" axis="1 0 0" y="12"/>
  <link name="twin"><xacro:mass kg="0.1"/></link>
  <xacro:moving name="echo" child="twin" type="prismatic" axis="1 0 0" y="13" leader="servo"/>

  <!-- The bob's centre of mass lies 2 m from the axis. -->
  <link name="hub"><xacro:mass kg="1"/></link>
  <xacro:moving name="axle" child="hub" type="revolute" axis="0 0 1" y="16"/>
  <link name="bob"><xacro:mass kg="1" x="1"/></link>
  <xacro:fixed parent="hub" child="bob" xyz="0 1 0" rpy="0 0 ${pi / 2}"/>

  <link name="disc"><xacro:mass kg="1"/></link>
  <xacro:moving name="spindle" child="disc" type="revolute" axis="0 0 1" y="20"/>

  <link name="bolt"><xacro:mass kg="1"/></link>
  <xacro:moving name="latch" child="bolt" type="prismatic" axis="1 0 0" y="21" lower="-0.1"/>

  <!-- The sole stands on the floor, and carries the shin. -->
  <link name="shin"><xacro:mass kg="0.05"/><xacro:box size="0.1 0.1 0.1"/></link>
  <xacro:moving name="knee" child="shin" type="prismatic" axis="0 0 1" y="22" z="0.55"/>
  <link name="sole"><xacro:mass kg="0.05"/><xacro:box size="0.1 0.1 0.1"/></link>
  <xacro:fixed parent="shin" child="sole" xyz="0 0 -0.5"/>

  <!-- A lidar on the sled looks at a wall whose face is at x = 3. -->
  <link name="wall"><xacro:box size="1 2 1"/></link>
  <xacro:fixed parent="base" child="wall" xyz="3.5 0 1"/>
  <gazebo reference="sled">
    <sensor name="lidar" type="gpu_lidar">
      <lidar>
        <scan>
          <horizontal>
            <samples>9</samples><min_angle>-0.8</min_angle><max_angle>0.8</max_angle>
          </horizontal>
        </scan>
        <range><min>0.1</min><max>6</max></range>
      </lidar>
    </sensor>
  </gazebo>
</robot>
