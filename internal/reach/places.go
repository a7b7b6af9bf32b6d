package reach

import "github.com/plumbline-cni/plumbline/internal/cluster"

// What a [Step] calls the places between the hosts. A host goes by its own name,
// and a stage or an interface of a node by the node's name and a further word.
const (
	AtFabric          = "fabric"
	AtInternet        = "internet"
	AtInternetGateway = "internet gateway"
	AtNATGateway      = "NAT gateway"
	AtEgressOnly      = "egress-only gateway"
	AtNAT64           = "NAT64"
	// AtSameGateway is whichever translated the request.
	AtSameGateway = "gateway"
)

// AtSubnet is what a step calls a subnet's link and route table.
func AtSubnet(s *cluster.Subnet) string { return "subnet " + s.Name.V }
