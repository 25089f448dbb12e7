//! 500 users in 40 accounts, and the programs that they run. The distributions are invented.

use std::f64::consts::TAU;

pub struct Random(pub fastrand::Rng);

impl Random {
    pub fn chance(&mut self, share: f64) -> bool {
        self.0.f64() < share
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    pub fn log_normal(&mut self, mean: f64, deviation: f64) -> f64 {
        let normal = (-2.0 * (1.0 - self.0.f64()).ln()).sqrt() * (TAU * self.0.f64()).cos();
        (mean + deviation * normal).exp()
    }

    /// Between 0 and 1, by Kumaraswamy's distribution.
    fn share(&mut self, a: f64, b: f64) -> f64 {
        (1.0 - self.0.f64().powf(1.0 / b)).powf(1.0 / a)
    }
}

pub struct Program {
    pub name: String,
    pub cpus: u64,
    pub nodes: u64,
    pub gpus: u64,
    pub gpu_type: &'static str,
    pub memory_mib: u64,
    pub typical_seconds: f64,
    pub cpu_share: f64,
    pub memory_share: f64,
    pub uses_srun: bool,
    pub is_array: bool,
}

pub struct User {
    pub name: String,
    pub uid: usize,
    pub account: String,
    pub programs: Vec<Program>,
    /// The sum of this and all earlier users' weights. A few submit most of the jobs.
    pub weight_so_far: f64,
}

pub fn users(random: &mut Random) -> Vec<User> {
    let mut weight_so_far = 0.0;
    let user = |number: usize| {
        let has_gpus = random.chance(0.25);
        weight_so_far += (number as f64 + 1.0).powf(-1.05);
        User {
            name: format!("u{number:03}"),
            uid: 10_000 + number,
            account: format!("lab{:02}", random.0.u32(..40)),
            programs: (0..random.0.u32(2..=14)).map(|_| program(random, has_gpus)).collect(),
            weight_so_far,
        }
    };
    (0..500).map(user).collect()
}

fn program(random: &mut Random, has_gpus: bool) -> Program {
    let verbs = "align sort index call merge train eval sim relax scan filter qc assemble fit render prep";
    let gpus = if has_gpus && random.chance(0.6) { random.pick(&[1, 1, 1, 2, 4, 8]) } else { 0 };
    let nodes = if gpus == 0 && random.chance(0.06) { random.pick(&[2, 4, 8, 16]) } else { 1 };
    let cpus = match (nodes, gpus) {
        (1, 0) => random.pick(&[1, 1, 1, 2, 4, 4, 8, 16, 32]),
        (1, _) => 4 * gpus,
        _ => 32 * nodes,
    };
    Program {
        name: format!("{}_{}", random.pick(&Vec::from_iter(verbs.split(' '))), random.0.u32(..300)),
        cpus,
        nodes,
        gpus,
        gpu_type: random.pick(&["a100", "v100", "h100"]),
        memory_mib: cpus * random.pick(&[1000, 2048, 4096, 8192]),
        typical_seconds: random.log_normal(6.3, 1.7),
        cpu_share: random.share(3.0, 1.5),
        memory_share: random.share(1.2, 3.0),
        uses_srun: nodes > 1 || random.chance(0.15),
        is_array: random.chance(0.25),
    }
}
