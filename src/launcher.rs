//! Finds this process's rank in the variables that MPI launchers, torchrun, Flux and Slurm set.

use anyhow::{Context as _, Result, ensure};

struct Variables {
    local_rank: &'static str,
    rank: &'static str,
    size: &'static str,
    /// These tell one launch from another, where the launcher has any.
    job: &'static [&'static str],
}

/// From the inside out, since a launcher passes on the variables of the one that started it. torchrun runs under any
/// other, an MPI launcher under a resource manager, Flux under the other resource managers, and Slurm under none.
const LAUNCHERS: [Variables; 8] = [
    // torchrun
    Variables {
        local_rank: "LOCAL_RANK",
        rank: "RANK",
        size: "WORLD_SIZE",
        job: &["TORCHELASTIC_RUN_ID", "MASTER_PORT"],
    },
    // Open MPI
    Variables {
        local_rank: "OMPI_COMM_WORLD_LOCAL_RANK",
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        job: &["PMIX_NAMESPACE"],
    },
    // MPICH and Intel MPI
    Variables {
        local_rank: "MPI_LOCALRANKID",
        rank: "PMI_RANK",
        size: "PMI_SIZE",
        job: &["SLURM_JOB_ID", "PBS_JOBID"],
    },
    // MVAPICH
    Variables {
        local_rank: "MV2_COMM_WORLD_LOCAL_RANK",
        rank: "MV2_COMM_WORLD_RANK",
        size: "MV2_COMM_WORLD_SIZE",
        job: &["SLURM_JOB_ID", "PBS_JOBID"],
    },
    // Flux
    Variables {
        local_rank: "FLUX_TASK_LOCAL_ID",
        rank: "FLUX_TASK_RANK",
        size: "FLUX_JOB_SIZE",
        job: &["FLUX_JOB_ID"],
    },
    // IBM's jsrun
    Variables {
        local_rank: "JSM_NAMESPACE_LOCAL_RANK",
        rank: "JSM_NAMESPACE_RANK",
        size: "JSM_NAMESPACE_SIZE",
        job: &["PMIX_NAMESPACE"],
    },
    // HPE's PALS
    Variables { local_rank: "PALS_LOCAL_RANKID", rank: "PALS_RANKID", size: "PMI_SIZE", job: &["PALS_APID"] },
    // A batch script has SLURM_NTASKS too, although it is one process. Only srun sets the step's count.
    Variables {
        local_rank: "SLURM_LOCALID",
        rank: "SLURM_PROCID",
        size: "SLURM_STEP_NUM_TASKS",
        job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
];

/// A process's place among those that one launcher started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Launch {
    pub(crate) local_rank: u32,
    pub(crate) rank: u32,
    /// The number of ranks on all nodes, if the launcher tells it.
    pub(crate) size: Option<u32>,
    /// Letters, digits and dashes that name the launch. It may be empty.
    pub(crate) job: String,
}

impl Launch {
    /// `None` outside a launcher.
    pub(crate) fn from_env() -> Result<Option<Self>> {
        Self::from_vars(variable)
    }

    fn from_vars(get: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let number = |name: &str| {
            let parse = |text: String| {
                text.parse::<u32>().ok().with_context(|| format!("{name}={text:?} is not a number from 0 up"))
            };
            get(name).map(parse).transpose()
        };
        for (index, launcher) in LAUNCHERS.iter().enumerate() {
            let Some(local_rank) = number(launcher.local_rank)? else { continue };
            // Job scripts copy their launcher's local rank into LOCAL_RANK, which then hides none of its variables.
            let is_original = |outer: &Variables| get(outer.local_rank) == get(launcher.local_rank);
            if get(launcher.rank).is_none() && LAUNCHERS[index + 1..].iter().any(is_original) {
                continue;
            }
            let (rank, size) = (number(launcher.rank)?.unwrap_or(local_rank), number(launcher.size)?);
            // A batch script looks like rank 0 of an unknown number, and is alone.
            let size = size.or((launcher.local_rank == "SLURM_LOCALID" && rank == 0).then_some(1));
            ensure!(size.is_none_or(|size| rank < size), "rank {rank} is not below {}", launcher.size);
            let job: Vec<_> = launcher.job.iter().filter_map(|name| get(name)).collect();
            let job = job.join("-").replace(|c: char| !c.is_ascii_alphanumeric(), "-");
            return Ok(Some(Self { local_rank, rank, size, job }));
        }
        Ok(None)
    }
}

/// The variables that may hold the local rank, for a message.
pub(crate) fn local_rank_variables() -> String {
    LAUNCHERS.map(|launcher| launcher.local_rank).join(", ")
}

/// A variable's value without the spaces around it. An empty one counts as unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(vars: &str) -> Result<Option<Launch>> {
        Launch::from_vars(|name| {
            vars.split(' ').find_map(|var| Some(var.strip_prefix(name)?.strip_prefix('=')?.into()))
        })
    }

    #[test]
    fn each_launcher_gives_its_ranks_also_inside_a_slurm_job() {
        for vars in [
            "OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 SLURM_LOCALID=0",
            "MPI_LOCALRANKID=1 PMI_RANK=5 PMI_SIZE=8 SLURM_LOCALID=0 SLURM_STEP_NUM_TASKS=2",
            "PALS_LOCAL_RANKID=1 PALS_RANKID=5 PMI_SIZE=8",
            "SLURM_LOCALID=1 SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8",
            "LOCAL_RANK=1 RANK=5 WORLD_SIZE=8 SLURM_LOCALID=0 OMPI_COMM_WORLD_LOCAL_RANK=0 FLUX_TASK_LOCAL_ID=0",
            "FLUX_TASK_LOCAL_ID=1 FLUX_TASK_RANK=5 FLUX_JOB_SIZE=8 SLURM_LOCALID=0 JSM_NAMESPACE_LOCAL_RANK=0",
            "MV2_COMM_WORLD_LOCAL_RANK=1 MV2_COMM_WORLD_RANK=5 MV2_COMM_WORLD_SIZE=8 SLURM_LOCALID=0",
            "JSM_NAMESPACE_LOCAL_RANK=1 JSM_NAMESPACE_RANK=5 JSM_NAMESPACE_SIZE=8",
            "LOCAL_RANK=1 SLURM_LOCALID=1 SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8",
        ] {
            let found = launch(vars).unwrap().unwrap();
            assert_eq!((found.local_rank, found.rank, found.size), (1, 5, Some(8)), "{vars}");
        }
    }

    #[test]
    fn a_batch_script_waits_for_no_other_rank() {
        assert_eq!(launch("SLURM_LOCALID=0 SLURM_PROCID=0 SLURM_NTASKS=8").unwrap().unwrap().size, Some(1));
    }

    #[test]
    fn a_bad_rank_names_its_variable() {
        assert!(launch("MPI_LOCALRANKID=-1").unwrap_err().to_string().contains("MPI_LOCALRANKID=\"-1\""));
        assert!(launch("MPI_LOCALRANKID=0 PMI_RANK=2 PMI_SIZE=2").unwrap_err().to_string().contains("PMI_SIZE"));
    }

    #[test]
    fn a_job_name_is_safe_in_a_path() {
        assert_eq!(launch("OMPI_COMM_WORLD_LOCAL_RANK=0 PMIX_NAMESPACE=../a@1").unwrap().unwrap().job, "---a-1");
    }
}
