# One worker of a dwpd pool. To change it, copy it and name the copy in `hosts.<name>.nomad.job`.
#
# dwpd submits this job once for each worker. It sets the job's id and type, a count of 1, no restarts, and the
# command and arguments of the task `worker`. All else is yours.
job "dwpd-worker" {
  datacenters = ["*"]

  group "worker" {
    # Room for a copy of the repository, and a worktree for each slot.
    ephemeral_disk {
      size = 2048
    }

    task "worker" {
      # With raw_exec, the node itself needs sh, python3, git and the agent, signed in. Set `user`, or agents
      # run as the Nomad client does, which is usually root.
      #
      # For an image that has those programs, and an init process:
      #
      #   driver = "docker"
      #   config {
      #     image = "registry.example.com/agents:1"
      #     init  = true
      #   }
      driver = "raw_exec"

      # The time in which a worker that is being stopped sends its work home.
      kill_timeout = "30s"

      # For all of the worker's slots together.
      resources {
        cpu    = 1000
        memory = 4096
      }
    }
  }
}
