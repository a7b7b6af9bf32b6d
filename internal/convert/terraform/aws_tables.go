package terraform

import (
	"net/netip"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/terraform/show"
)

// A table is a route table. A VPC stands for the one that AWS creates with it.
type table struct {
	routes    []route
	endpoints []cluster.Value[*show.Resource]
	// doubts are places that may give it a route to that destination, or to any for the zero Prefix.
	doubts map[netip.Prefix]cluster.Pos
}

func (t *table) doubt(to netip.Prefix, at cluster.Pos) {
	if t.doubts == nil {
		t.doubts = map[netip.Prefix]cluster.Pos{}
	}
	t.doubts[to] = t.doubts[to].Or(at)
}

// routing is the route tables of all VPCs, and who uses them.
type routing struct {
	tables map[*show.Resource]*table
	// anyTable holds the doubts from routes whose table is hidden.
	anyTable table
	// strayEndpoints are gateway endpoints whose tables are not certain.
	strayEndpoints map[*show.Resource]cluster.Pos
	// strays are routes to peers whose table is not certain.
	strays []stray
	// aliases lead from the other names of a VPC's first table to the VPC.
	aliases    map[*show.Resource]*show.Resource
	associated map[*show.Resource]tableChoice // by subnet, and by VPC for its main table
	// hidden is an association whose subnet or VPC cannot be told, and so may be that of any.
	hidden cluster.Pos
	// blind is a table of which not every destination is known.
	blind     cluster.Pos
	summaries map[choiceKey]*summary
}

type stray struct {
	route
	tables show.Link
}

// A tableChoice holds the tables of which a subnet uses one. With none, it is unknown.
type tableChoice struct {
	tables []*show.Resource
	at     cluster.Pos
}

// A choiceKey tells lists of tables apart cheaply, as links to all instances of a resource share theirs.
type choiceKey struct {
	first  **show.Resource
	length int
}

func keyOf(tables []*show.Resource) choiceKey { return choiceKey{&tables[0], len(tables)} }

func tablesAt(a show.Attr) show.Link { return a.Link(awsTable, awsDefaultTable, awsVPC) }

func (n *awsNetwork) canonical(r *show.Resource) *show.Resource {
	if vpc := n.aliases[r]; vpc != nil {
		return vpc
	}
	return r
}

func (n *awsNetwork) table(r *show.Resource) *table {
	r = n.canonical(r)
	if n.tables[r] == nil {
		n.tables[r] = &table{}
	}
	return n.tables[r]
}

func (n *awsNetwork) readRouting() {
	n.routing = routing{
		tables: map[*show.Resource]*table{}, aliases: map[*show.Resource]*show.Resource{},
		associated: map[*show.Resource]tableChoice{}, summaries: map[choiceKey]*summary{},
	}
	n.readMainTables()
	n.readSeparateRoutes()
	n.readInlineRoutes()
	n.readAssociations()
	n.readEndpointRoutes()
}

func (n *awsNetwork) readMainTables() {
	byFirstTable := map[string]*show.Resource{}
	for _, vpc := range n.All(awsVPC) {
		if first := vpc.Get("default_route_table_id"); first.Given() {
			n.aliases[tablesAt(first).One()], byFirstTable[first.Unguarded()] = vpc, vpc
		}
		if main := vpc.Get("main_route_table_id"); main.Given() {
			n.associated[vpc] = tableChoice{tablesAt(main).Resources, main.Pos()}
		} else if vpc.Managed() {
			n.associated[vpc] = tableChoice{[]*show.Resource{vpc}, vpc.Pos()}
		}
	}
	for _, t := range n.All(awsDefaultTable) {
		if id := t.Get("default_route_table_id"); id.Given() {
			n.aliases[t] = byFirstTable[id.Unguarded()]
		} else if n.aliases[t] = id.Link(awsVPC).One(); n.aliases[t] == nil {
			n.hidden = n.hidden.Or(id.Pos())
		}
	}
	for _, a := range n.All(awsMainAssociation) {
		if vpc := a.Get("vpc_id").Link(awsVPC).One(); vpc != nil {
			n.associated[vpc] = choiceAt(a.Get("route_table_id"))
		} else {
			n.hidden = n.hidden.Or(a.Get("vpc_id").Pos())
		}
	}
}

func choiceAt(id show.Attr) tableChoice {
	if link := tablesAt(id); !link.Open {
		return tableChoice{link.Resources, id.Pos()}
	}
	return tableChoice{at: id.Pos()}
}

func (n *awsNetwork) readAssociations() {
	for _, t := range n.All(awsTable) { // a data source lists its own
		for _, a := range t.Get("associations").Items() {
			owner := a.Get("subnet_id").Link(awsSubnet).One()
			if a.Get("main").Bool().V {
				owner = n.home(t)
			}
			if owner != nil {
				n.associated[owner] = tableChoice{[]*show.Resource{t}, a.Pos()}
			}
		}
	}
	// Associations that choose among the same subnets settle them all, if they are as many and lead to the same tables.
	type pending struct {
		subnets []*show.Resource
		choices []tableChoice
	}
	byKey := map[choiceKey]*pending{}
	var unsettled []*pending
	for _, a := range n.All(awsAssociation) {
		id := a.Get("subnet_id")
		switch link, choice := id.Link(awsSubnet), choiceAt(a.Get("route_table_id")); {
		case link.One() != nil:
			n.associated[link.One()] = choice
		case link.Open:
			n.hidden = n.hidden.Or(id.Pos())
		case len(link.Resources) > 0:
			key := keyOf(link.Resources)
			if byKey[key] == nil {
				byKey[key] = &pending{subnets: link.Resources}
				unsettled = append(unsettled, byKey[key])
			}
			byKey[key].choices = append(byKey[key].choices, choice)
		}
	}
	for _, p := range unsettled {
		choice := p.choices[0]
		if len(p.choices) != len(p.subnets) || slices.ContainsFunc(p.choices, func(c tableChoice) bool { return !slices.Equal(c.tables, choice.tables) }) {
			choice.tables = nil
		}
		for _, s := range p.subnets {
			if _, settled := n.associated[s]; !settled {
				n.associated[s] = choice
			}
		}
	}
}

func (n *awsNetwork) readSeparateRoutes() {
	type doubted struct {
		tables choiceKey
		to     netip.Prefix
	}
	done := map[doubted]bool{}
	place := func(id show.Attr, routes []route) {
		link := tablesAt(id)
		if t := link.One(); t != nil {
			n.table(t).routes = append(n.table(t).routes, routes...)
			return
		}
		for _, r := range routes {
			if r.hop == hopPeer {
				n.strays = append(n.strays, stray{r, link})
			}
			if link.Open || len(link.Resources) == 0 {
				n.anyTable.doubt(r.to.V, id.Pos())
			} else if key := (doubted{keyOf(link.Resources), r.to.V}); !done[key] {
				done[key] = true
				for _, t := range link.Resources {
					n.table(t).doubt(r.to.V, id.Pos())
				}
			}
		}
	}
	for _, r := range n.All(awsRoute) {
		place(r.Get("route_table_id"), readRoute(r.Get, "destination_", false))
	}
	for _, p := range n.All(awsPropagation) {
		place(p.Get("route_table_id"), []route{n.propagated(p.Pos())})
	}
}

func (n *awsNetwork) propagated(at cluster.Pos) route {
	n.assume("The routes that a VPN gateway propagates (%s) are not in the plan; add their ranges as a peer.", at)
	return route{at: at}
}

// readInlineRoutes adds what the tables list themselves. A table also lists its separate routes, as they were before the plan.
func (n *awsNetwork) readInlineRoutes() {
	type entry struct {
		table *table
		to    netip.Prefix
	}
	stale := map[entry]bool{}
	for _, old := range n.Former(awsRoute) {
		for _, r := range readRoute(old.Get, "destination_", false) {
			stale[entry{n.table(tablesAt(old.Get("route_table_id")).One()), r.to.V}] = true
		}
	}
	for _, resource := range n.All(awsTable, awsDefaultTable) {
		t, list := n.table(resource), resource.Get("route")
		if resource.Data {
			list = resource.Get("routes")
		}
		separate := map[netip.Prefix]bool{}
		for _, r := range t.routes {
			separate[r.to.V] = true
		}
		if list.Untold() || resource.Data && list.Unknown() {
			t.doubt(netip.Prefix{}, list.Pos())
			continue
		}
		items := list.Items()
		gateways := 0
		for _, item := range items {
			if item.Get("gateway_id").Unknown() {
				gateways++
			}
		}
		for _, item := range items {
			for _, r := range readRoute(item.Get, "", gateways == 1) {
				if !r.to.IsSet() || !separate[r.to.V] && (list.Configured() || !stale[entry{t, r.to.V}]) {
					t.routes = append(t.routes, r)
				}
			}
		}
		if learned := resource.Get("propagating_vgws"); learned.Given() || learned.Untold() {
			t.routes = append(t.routes, n.propagated(learned.Pos()))
		}
	}
}
