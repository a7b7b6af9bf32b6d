resource "terraform_data" "one" {}
resource "terraform_data" "several" { count = 2 }

output "id" { value = terraform_data.one.id }
output "ids" { value = terraform_data.several[*].id }
