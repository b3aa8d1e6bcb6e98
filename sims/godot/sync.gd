# Makes the arenas, and speaks for them as the Sync node of Godot RL Agents 0.7 does.
# In a game of your own, the plug-in does this.
extends Node2D

const Arena = preload("res://arena.gd")

var arguments := {"port": "11008", "env_seed": "1", "arenas": "16", "action_repeat": "4"}
var _arenas := []
var _peer := StreamPeerTCP.new()
var _ticks := 0
# The type of the message that the trainer is waiting for, if any.
var _owed := ""


func _ready():
	for word in OS.get_cmdline_args():
		if "=" in word:
			arguments[word.split("=")[0].trim_prefix("--")] = word.split("=")[1]
	seed(int(arguments.env_seed))
	for index in int(arguments.arenas):
		var arena = Arena.new()
		arena.position = Vector2(index % 4, index / 4) * 140 + Vector2(80, 20)
		add_child(arena)
		_arenas.append(arena)
	_peer.connect_to_host("127.0.0.1", int(arguments.port))
	while _peer.get_status() == StreamPeerTCP.STATUS_CONNECTING:
		OS.delay_msec(1)
	_peer.set_no_delay(true)
	_listen()


func _physics_process(_delta):
	_ticks += 1
	if _ticks % int(arguments.action_repeat):
		return
	var reply := {"type": _owed, "obs": _each("get_obs"), "info": _each("get_info")}
	if _owed == "step":
		reply["reward"] = _each("take_reward")
		reply["done"] = _each("take_done")
	if _owed:
		_peer.put_string(to_json(reply))
	var was_reset := _owed == "reset"
	_owed = ""
	if not was_reset:  # After a reset, the plug-in too plays on before it takes an action.
		_listen()


# Blocks until the trainer lets the game go on.
func _listen():
	while not _owed:
		var text := _peer.get_string() if _peer.is_connected_to_host() else ""
		var message = parse_json(text) if text else {"type": "close"}
		match message.type:
			"env_info":
				_peer.put_string(to_json(_describe()))
			"reset":
				for arena in _arenas:
					arena.needs_reset = true
				_owed = "reset"
			"action":
				for index in _arenas.size():
					_arenas[index].set_action(message.action[index])
				_owed = "step"
			"close":
				set_physics_process(false)
				get_tree().quit()
				return


func _describe() -> Dictionary:
	return {
		"type": "env_info",
		"n_agents": _arenas.size(),
		"observation_space": _each("get_obs_space"),
		"action_space": _each("get_action_space"),
		"agent_policy_names": _each("get_policy_name"),
	}


func _each(method: String) -> Array:
	var results := []
	for arena in _arenas:
		results.append(arena.call(method))
	return results
