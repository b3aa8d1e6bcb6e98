"""One copy of a TaskEnv, with Gymnasium's calls."""


class OneCopy:
    def __init__(self, env, copy=0):
        self.env, self.copy, self.declared = env, copy, env.declaration()
        self.observation_space = self.declared["observation_space"]
        self.action_space = self.declared["action_space"]

    def reset(self, seed=None, options=None):
        self.env.reset(self.copy, seed, options)
        self.outcome = self.env.step()
        return self.outcome.observations[""][self.copy], {}

    def step(self, action):
        self.env.act([self.copy], [action])
        self.outcome = outcome = self.env.step()
        result = outcome.observations[""][self.copy], outcome.rewards[""][self.copy]
        if (end := outcome.ends.get(self.copy)) is None:
            return *result, False, False, {}
        return *result, end.terminated, not end.terminated, {"stats": end.stats}
