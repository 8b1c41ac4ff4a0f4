import { execFileSync } from 'node:child_process';
import { randomInt } from 'node:crypto';

const env = { PATH: `${process.env.PATH}:/usr/sbin:/sbin` };
const run = (line, input) => execFileSync('sh', ['-ec', line], { env, input, stdio: 'pipe' });

/** Whether this user, on this kernel, can make hosts and cut their cables. */
export const canPartition = (() => {
  try {
    run(`unshare --net sh -ec 'ip link add v0 type veth peer name v1; nft add table inet probe'`);
    return true;
  } catch {
    return false;
  }
})();

/** A host in a network namespace of its own, with one cable to this one. Its packets go nowhere else. */
export class NetworkHost {
  constructor() {
    const [high, low] = [randomInt(256), randomInt(64) * 4];
    this.name = `pl${high}x${low}`;
    // 198.18.0.0/15 is set aside for tests like this.
    this.gateway = `198.18.${high}.${low + 1}`;
    this.prefix = ['env', `PATH=${env.PATH}`, 'ip', 'netns', 'exec', this.name];
    run(`ip netns add ${this.name}
         ip link add ${this.name} type veth peer name eth0 netns ${this.name}
         ip addr add ${this.gateway}/30 dev ${this.name}; ip link set ${this.name} up
         ip -n ${this.name} addr add 198.18.${high}.${low + 2}/30 dev eth0; ip -n ${this.name} link set eth0 up`);
  }

  cut() {
    const chain = (hook) => `chain ${hook} { type filter hook ${hook} priority 0; policy drop; }`;
    run(`ip netns exec ${this.name} nft -f -`, `table inet cable {\n${chain('input')}\n${chain('output')}\n}\n`);
  }

  mend() {
    run(`ip netns exec ${this.name} nft flush ruleset`);
  }

  destroy() {
    run(`ip link delete ${this.name}; ip netns delete ${this.name}`);
  }
}
