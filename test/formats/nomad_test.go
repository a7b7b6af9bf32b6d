package formats

import (
	"strings"
	"testing"
)

const hairpinClient = "client {\n  enabled = true\n  bridge_network_hairpin_mode = true\n}\n"

// hairpinForms all turn hairpin on, in the ways that Nomad takes. The e2e tests ask Nomad whether it does.
var hairpinForms = map[string]string{
	"plain":              hairpinClient,
	"commas":             "client { enabled = true, bridge_network_hairpin_mode = true, }",
	"nothing between":    "client = { enabled = true bridge_network_hairpin_mode = 1 }",
	"quoted":             "\"client\" {\n \"enabled\" = true\n \"bridge_network_hairpin_mode\" = \"true\"\n}",
	"capitals":           "Client { Enabled = true, Bridge_Network_Hairpin_Mode = true }",
	"two blocks":         "client { enabled = true }\nclient\n{\n bridge_network_hairpin_mode = true }",
	"comments":           "/* client { } */\n// a\n# b\n" + hairpinClient + "# the end",
	"CRLF":               strings.ReplaceAll("# a\n"+hairpinClient, "\n", "\r\n"),
	"dotted keys":        "client {\n options { driver.raw_exec.enable = \"1\"\n \"user.denylist\" = \"\" }\n}\n" + hairpinClient,
	"labels and lists":   "plugin \"docker\" { config { extra_labels = [\"a\",\n# none\n] } }\nclient { host_network \"x\" { cidr = \"10.0.0.0/8\" } }\n" + hairpinClient,
	"templates as text":  "client { meta {\n a = \"%{ x\"\n b = \"${f(\"x\")}\"\n c = \"{{ GetInterfaceIP \\\"eth0\\\" }}\"\n d = -1.5 } }\n" + hairpinClient,
	"a heredoc":          "client { meta { a = <<EOF\nclient { ${ \"\nEOF\n} }\n" + hairpinClient,
	"JSON":               `{"client": {"enabled": true, "bridge_network_hairpin_mode": true}}`,
	"JSON, block a list": `{"client": [{"enabled": true, "bridge_network_hairpin_mode": true}]}`,
}

func TestReadTheFormsOfNomad(t *testing.T) {
	for name, text := range hairpinForms {
		t.Run(name, func(t *testing.T) {
			holds(t, facts(t, load(t, text)), "orchestrator=nomad", "hairpin=true a:", "pod self ipv4: delivered", "!config-unread")
		})
	}
}

func TestReadNomad(t *testing.T) {
	const plain = "client { enabled = true }"
	readAll(t, []reading{
		{name: "defaults", files: list(plain), want: list("cidrs=[172.26.64.0/20];", "hairpin=false;", "warning hairpin-off a:1:1", "pod hostport ipv4: delivered", "!error")},
		{name: "subnets", files: list("client {\n  bridge_network_subnet = \"10.9.0.0/20\"\n  bridge_network_subnet_ipv6 = \"fd00:9::/64\"\n}"),
			want: list("cidrs=[10.9.0.0/20 fd00:9::/64] a:2:3", "families=[ipv4 ipv6]", "masq6=true")},
		{name: "a mixed fleet", files: list("old.hcl>"+plain, "new.hcl>"+hairpinClient), want: list("old.hairpin=false", "new.hairpin=true new.hcl:3:3", "pod self ipv4: partial")},
		{name: "files of one name", files: list("x/client.hcl>"+plain, "y/client.hcl>"+hairpinClient), want: list("x.hairpin=false", "y.hairpin=true")},
		{name: "one file twice", files: list("x>"+plain, "x>"+plain), want: list("x-1.hairpin", "x-2.hairpin")},
		{name: "node pools", files: list(`client { node_pool = "gpu" }`, `client { meta { "plumbline.pool" = "web" } }`), want: list("gpu.hairpin", "web.hairpin")},
		{name: "a lone file is for every pool", files: list(spec+"nodes: [{name: x}, {name: y}]", hairpinClient), want: list("x.hairpin=true", "y.hairpin=true", "!b.hairpin")},
		{name: "unless it names one", files: list(spec+"orchestrator: nomad\nnodes: [{name: x}, {name: y}]", `client { node_class = "y" }`), want: list("x.hairpin=true", "y.hairpin=false")},
		{name: "a whole directory", files: list(`data_dir = "/x"`, "server { enabled = true }\nclient { enabled = false }", hairpinClient), want: list("default.hairpin=true", "b enables no Nomad client")},
		{name: "a misspelt key", files: list("client { bridge_network_hairpin = true }"), want: list("hairpin=false", "config-unread a:1:10", `did you mean "bridge_network_hairpin_mode"`)},
		{name: "the wrong block", files: list("client { options { bridge_network_hairpin_mode = true } }"), want: list("hairpin=false", "key-ignored a:1:20")},
		{name: "a server", files: list("server { enabled = true }"), refused: true, want: list("has no client")},
		{name: "a job", files: list("job \"web\" {\n  count = var.n\n}"), refused: true, want: list("a:1:1: this is a Nomad job", "nomad fleet")},
		{name: "cut off", files: list("client {\n  enabled = true\n"), refused: true, want: list("a:3:1", "cut off")},
		{name: "no secret in a message", files: list("consul { token = hunter2 }\n" + plain), refused: true, want: list("a:1:18: invalid HCL", "!hunter2")},
		{name: "a template", files: list("client {\n  bridge_network_subnet = \"${subnet}\"\n}"), refused: true, want: list("a:2:27", "unrendered template")},
		{name: "a template's logic", files: list("{% if x %}\nclient {\n}\n{% endif %}"), refused: true, want: list("a:1:1", "unrendered template")},
		{name: "the wrong family", files: list(`client { bridge_network_subnet = "fd00::/64" }`), refused: true, want: list("write it as bridge_network_subnet_ipv6")},
		{name: "deep", files: list("client " + strings.Repeat("{ a ", 1000)), refused: true, want: list("nesting is deeper")},
		{name: "other HCL", files: list(`resource "aws_vpc" "x" { cidr_block = "10.0.0.0/16" }`), refused: true, want: list("the formats read are")},
	})
}

const nomadPods = office + "orchestrator: nomad\npods:\n  "

func TestRenderNomad(t *testing.T) {
	renderAll(t, []rendering{
		{"our defaults are written out", "nomad", nomadPods, list(`bridge_network_subnet       = "172.26.64.0/20"`, "bridge_network_hairpin_mode = true", "!meta")},
		{"no masquerade", "nomad", nomadPods + "masquerade: false", list("refused:", "cannot express IPv4 pods that are not masqueraded", "cni/plumbline")},
		{"exceptions", "nomad", nomadPods + "masquerade: {except: 192.168.0.0/16}", list("refused:", "masquerade.except")},
		{"an MTU", "nomad", nomadPods + "mtu: 1400", list("refused:", "an MTU")},
		{"IPv6 alone", "nomad", nomadPods + "cidrs: fd00::/64", list("refused:", "primary family is IPv6")},
	})
}

const oddName = `a"b\ ${x} %{y} $${z} é`

func TestAPoolsNameStaysTextForNomad(t *testing.T) {
	fleet := nomadPods + "hairpin: true\nnodes: [{name: plain}, {name: '" + oddName + "', pods: {hairpin: false}}]"
	out, err := render("nomad", load(t, fleet), oddName)
	if err != nil {
		t.Fatal(err)
	}
	holds(t, facts(t, load(t, fleet, out)), oddName+".dataplane=nomad-bridge", "plain.dataplane=plumbline")
}
