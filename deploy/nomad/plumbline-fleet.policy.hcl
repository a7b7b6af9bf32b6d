# For plumbline nomad fleet, which changes nothing.
node {
  policy = "read"
}

# Only for a job in HCL, which Nomad is asked to parse.
namespace "default" {
  capabilities = ["parse-job"]
}
