//! The Datafaker methods that take no arguments and need no word list. Each either calls the `fake` crate or
//! expands to another expression.

use fake::Fake;
use fake::faker::{
    address, barcode, company, creditcard, currency, filesystem, finance, internet, job, lorem, name,
    phone_number,
};
use rand::rngs::SmallRng;

type Faker = fn(&mut SmallRng) -> String;

macro_rules! fakers {
    ($($name:literal => $faker:expr,)*) => { &[$(($name, |rng| $faker.fake_with_rng(rng))),*] };
}

/// The methods that the `fake` crate has.
pub(super) const FAKERS: &[(&str, Faker)] = fakers! {
    "address.buildingNumber" => address::en::BuildingNumber(),
    "address.city" => address::en::CityName(),
    "address.country" => address::en::CountryName(),
    "address.countryCode" => address::en::CountryCode(),
    "address.secondaryAddress" => address::en::SecondaryAddress(),
    "address.state" => address::en::StateName(),
    "address.stateAbbr" => address::en::StateAbbr(),
    "address.streetName" => address::en::StreetName(),
    "address.timeZone" => address::en::TimeZone(),
    "code.isbn10" => barcode::en::Isbn10(),
    "code.isbn13" => barcode::en::Isbn13(),
    "company.bs" => company::en::Bs(),
    "company.buzzword" => company::en::Buzzword(),
    "company.catchPhrase" => company::en::CatchPhrase(),
    "company.industry" => company::en::Industry(),
    "company.name" => company::en::CompanyName(),
    "company.profession" => company::en::Profession(),
    "currency.code" => currency::en::CurrencyCode(),
    "currency.name" => currency::en::CurrencyName(),
    "file.extension" => filesystem::en::FileExtension(),
    "file.fileName" => filesystem::en::FileName(),
    "file.mimeType" => filesystem::en::MimeType(),
    "finance.bic" => finance::en::Bic(),
    "finance.creditCard" => creditcard::en::CreditCardNumber(),
    "internet.domainSuffix" => internet::en::DomainSuffix(),
    "internet.emailAddress" => internet::en::FreeEmail(),
    "internet.ipV4Address" => internet::en::IPv4(),
    "internet.ipV6Address" => internet::en::IPv6(),
    "internet.macAddress" => internet::en::MACAddress(),
    "internet.password" => internet::en::Password(8..17),
    "internet.safeEmailAddress" => internet::en::SafeEmail(),
    "internet.userAgent" => internet::en::UserAgent(),
    "internet.username" => internet::en::Username(),
    "job.field" => job::en::Field(),
    "job.position" => job::en::Position(),
    "job.seniority" => job::en::Seniority(),
    "job.title" => job::en::Title(),
    "lorem.paragraph" => lorem::en::Paragraph(3..6),
    "lorem.sentence" => lorem::en::Sentence(3..9),
    "lorem.word" => lorem::en::Word(),
    "name.firstName" => name::en::FirstName(),
    "name.fullName" => name::en::Name(),
    "name.lastName" => name::en::LastName(),
    "name.prefix" => name::en::Title(),
    "name.suffix" => name::en::Suffix(),
    "phoneNumber.cellPhone" => phone_number::en::CellNumber(),
    "phoneNumber.phoneNumber" => phone_number::en::PhoneNumber(),
};

/// The methods that are defined by an expression over other methods.
pub(super) const COMPOUNDS: &[(&str, &str)] = &[
    ("address.cityName", "#{address.city}"),
    (
        "address.fullAddress",
        "#{address.streetAddress}, #{address.city}, #{address.stateAbbr} #{address.zipCode}",
    ),
    ("address.latitude", "#{number.randomDouble '6','-90','90'}"),
    ("address.longitude", "#{number.randomDouble '6','-180','180'}"),
    ("address.streetAddress", "#{address.buildingNumber} #{address.streetName}"),
    ("address.zipCode", "#{number.digits '5'}"),
    ("bool.bool", "#{options.option 'true','false'}"),
    ("commerce.price", "#{number.randomDouble '2','0','100'}"),
    ("commerce.productName", "#{commerce.adjective} #{commerce.material} #{commerce.product}"),
    ("country.countryCode2", "#{address.countryCode}"),
    ("country.name", "#{address.country}"),
    ("demographic.sex", "#{options.option 'Female','Male'}"),
    ("harryPotter.characters", "#{harryPotter.character}"),
    ("harryPotter.houses", "#{harryPotter.house}"),
    ("harryPotter.locations", "#{harryPotter.location}"),
    ("harryPotter.spells", "#{harryPotter.spell}"),
    ("idNumber.valid", "#{numerify '###-##-####'}"),
    ("internet.domainName", "#{lorem.word}.#{internet.domainSuffix}"),
    ("internet.privateIpV4Address", "#{regexify '10(\\.([1-9][0-9]|1[0-9][0-9]|2[0-4][0-9])){3}'}"),
    // The first byte is chosen so that the address is in no private or reserved block.
    (
        "internet.publicIpV4Address",
        "#{regexify '([2-9][0-9]|1[3-58][0-9]|21[0-9])(\\.([1-9][0-9]|1[0-9][0-9]|2[0-4][0-9])){3}'}",
    ),
    ("internet.url", "https://www.#{internet.domainName}/"),
    ("internet.userAgentAny", "#{internet.userAgent}"),
    ("internet.uuid", "#{regexify '[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}'}"),
    ("name.name", "#{name.fullName}"),
    ("name.title", "#{job.title}"),
    ("name.username", "#{internet.username}"),
    ("number.digit", "#{number.digits '1'}"),
    ("number.randomDigit", "#{number.digits '1'}"),
    ("number.randomDigitNotZero", "#{regexify '[1-9]'}"),
    ("number.randomNumber", "#{regexify '[1-9][0-9]{0,8}'}"),
    ("superhero.name", "#{superhero.prefix} #{superhero.descriptor}"),
];
