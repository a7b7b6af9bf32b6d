# A task that serves on a mapped port and dials it at its client's address, as a clustered program does.
# It needs the raw_exec driver, and busybox on the clients.
job "members" {
  group "members" {
    network {
      mode = "bridge"
      port "http" {
        to = 8080
      }
    }

    task "member" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args = ["-c", <<-EOT
          cd "$NOMAD_TASK_DIR"
          echo 'I reached myself' >index.html
          busybox httpd -p 8080
          timeout 5 busybox wget -qO- "http://$NOMAD_HOST_ADDR_http/" || echo 'I cannot reach myself'
          exec sleep 3600
        EOT
        ]
      }
    }
  }
}
