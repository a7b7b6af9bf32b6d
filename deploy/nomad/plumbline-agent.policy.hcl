# For plumbline agent, which writes its own node's metadata and reads the other nodes'.
# Nomad has nothing narrower: this rule covers every node, and allows drains too.
node {
  policy = "write"
}
