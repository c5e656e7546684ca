"""Score a stable-baselines3 policy by episode, for `sewa compare`.

sewa compare run/ --command 'python examples/score_policy.py CartPole-v1 {}' -o best.zip
"""

import json
import sys

import gymnasium
from stable_baselines3 import PPO

EPISODES = 32

environment_name, path = sys.argv[1:]
environment = gymnasium.make(environment_name)
agent = PPO.load(path, device="cpu")
returns = []
for episode in range(EPISODES):
    observation, _ = environment.reset(seed=episode)  # the same starts pair the policies' episodes
    total, is_over = 0.0, False
    while not is_over:
        action, _ = agent.predict(observation, deterministic=True)
        observation, reward, terminated, truncated, _ = environment.step(action)
        total += float(reward)
        is_over = terminated or truncated
    returns.append(total)
print(json.dumps({"return": returns}))  # the name says that more is better
