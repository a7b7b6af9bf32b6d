# The source of ../gke-plan.json. Planning it calls no API.
provider "google" {
  project      = "shop-project"
  region       = "europe-west1"
  access_token = "CANARY-token"
}

provider "kubernetes" {
  host  = "https://${google_container_cluster.this.endpoint}"
  token = "CANARY-token"
}

resource "google_compute_network" "this" {
  name                    = "shop"
  auto_create_subnetworks = false
}

resource "google_compute_subnetwork" "nodes" {
  name                     = "nodes"
  network                  = google_compute_network.this.id
  ip_cidr_range            = "10.0.0.0/20"
  private_ip_google_access = true
  secondary_ip_range {
    range_name    = "pods"
    ip_cidr_range = "10.4.0.0/14"
  }
  secondary_ip_range {
    range_name    = "services"
    ip_cidr_range = "10.8.0.0/20"
  }
}

resource "google_compute_subnetwork" "batch" {
  name          = "batch"
  network       = google_compute_network.this.name
  ip_cidr_range = "10.0.16.0/20"
}

resource "google_compute_router" "this" {
  name    = "shop"
  network = google_compute_network.this.self_link
}

resource "google_compute_router_nat" "this" {
  name                               = "shop"
  router                             = google_compute_router.this.name
  nat_ip_allocate_option             = "AUTO_ONLY"
  source_subnetwork_ip_ranges_to_nat = "LIST_OF_SUBNETWORKS"
  subnetwork {
    name                    = google_compute_subnetwork.nodes.id
    source_ip_ranges_to_nat = ["PRIMARY_IP_RANGE"]
  }
  subnetwork {
    name                    = google_compute_subnetwork.batch.id
    source_ip_ranges_to_nat = ["ALL_IP_RANGES"]
  }
}

resource "google_container_cluster" "this" {
  name                     = "shop"
  location                 = "europe-west1"
  network                  = google_compute_network.this.id
  subnetwork               = google_compute_subnetwork.nodes.id
  remove_default_node_pool = true
  initial_node_count       = 1
  ip_allocation_policy {
    cluster_secondary_range_name  = "pods"
    services_secondary_range_name = "services"
  }
  private_cluster_config {
    enable_private_nodes    = true
    enable_private_endpoint = true
    master_ipv4_cidr_block  = "172.16.0.0/28"
  }
  master_authorized_networks_config {}
}

resource "google_container_node_pool" "workers" {
  name              = "workers"
  cluster           = google_container_cluster.this.id
  max_pods_per_node = 32
  autoscaling {
    min_node_count = 1
    max_node_count = 4
  }
  node_config {
    metadata = { startup-secret = "CANARY-metadata" }
  }
}

resource "kubernetes_config_map_v1" "masq" {
  metadata {
    name      = "ip-masq-agent"
    namespace = "kube-system"
  }
  data = {
    config = "# CANARY-comment\nnonMasqueradeCIDRs:\n  - 10.0.0.0/12\n"
    other  = "CANARY-data"
  }
}

resource "kubernetes_secret_v1" "password" {
  metadata { name = "password" }
  data = { password = "CANARY-password" }
}
